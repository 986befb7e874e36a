# The whole loop on one host. docs/deploying.md says how to start it.
name: clickloop

x-running: &running
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  cap_drop: [ALL]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-settings: &settings
  CLICKLOOP_CONFIG: /etc/clickloop.toml
  CLICKLOOP_KAFKA__BROKERS: kafka:9092
  CLICKLOOP_METRICS__HOST: 0.0.0.0
  CLICKLOOP_METRICS__PORT: "9600"

x-service: &service
  <<: *running
  build:
    context: ..
    target: cpu
    args:
      TORCH_INDEX: ${TORCH_INDEX:-}
  init: true
  environment: *settings
  volumes:
    - home:/data
    - type: bind
      source: ${CLICKLOOP_CONFIG:-../clickloop.toml}
      target: /etc/clickloop.toml
      read_only: true
      bind: {create_host_path: false}
  depends_on:
    kafka: {condition: service_healthy}
  stop_grace_period: 1m  # the trainer publishes what it has learned

services:
  kafka:
    <<: *running
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:19092:19092"]
    environment:
      CLUSTER_ID: Y2xpY2tsb29wLWRvY2tlcg
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: SERVICES://:9092,HOST://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:9092,HOST://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: "1"
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 30s
      timeout: 30s
      start_period: 2m
    stop_grace_period: 1m

  worker:
    <<: *service
    command: [faust, -A, stream, worker, -l, warn]
    deploy:
      replicas: ${WORKERS:-2}

  trainer:
    <<: *service
    command: [clickloop, train]

  replay:
    <<: *service
    command: [clickloop, replay]

  server:
    <<: *service
    command: [clickloop, serve, --host, 0.0.0.0, --port, "8600"]
    ports: ["127.0.0.1:8600:8600"]
    environment:
      <<: *settings
      CLICKLOOP_SERVE__TOKEN: ${CLICKLOOP_SERVE__TOKEN:?set it to the token that callers must send}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8600/ready", timeout=3)
      interval: 10s
      start_period: 2m

  prometheus:
    <<: *running
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/clickloop/compose.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/clickloop:ro", "prometheus:/prometheus"]

  grafana:
    <<: *running
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for Grafana's admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/clickloop.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]

volumes:
  home:
  kafka:
  prometheus:
  grafana:
