# For infra/compose.yaml, where a service's name resolves to each of its containers.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: clickloop
    dns_sd_configs:
      - names: [worker, trainer, replay, server]
        type: A
        port: 9600
        refresh_interval: 10s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: service
