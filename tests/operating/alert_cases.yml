# For `promtool test rules`. Each alert fires in one case and, beside it or
# before it, stays quiet on something that looks much the same.
rule_files: [../../infra/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a service that hangs, beside one that misses a scrape
    interval: 1m
    input_series:
      - {series: 'up{job="clickloop", service="trainer", instance="a:1"}', values: 1 0 0 0 0}
      - {series: 'up{job="clickloop", service="worker", instance="b:1"}', values: 1 1 1 0 1}
      - {series: 'up{job="another", instance="c:1"}', values: 0x4}
    alert_rule_test:
      - alertname: ServiceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: clickloop, service: trainer, instance: "a:1"}
            exp_annotations: {summary: "The trainer at a:1 does not answer"}

  - name: replay never starts, the adapter exits, the trainer moves, and there is no server
    interval: 1m
    input_series:
      - {series: 'up{job="clickloop", service="worker"}', values: 1x10}
      - {series: 'up{job="clickloop", service="trainer", instance="a:1"}', values: 1 1 stale}
      - {series: 'up{job="clickloop", service="trainer", instance="a:2"}', values: _ _ _ 1x7}
      - {series: 'up{job="clickloop", service="adapter"}', values: 1 1 stale}
    alert_rule_test:
      - alertname: ServiceMissing
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: clickloop, service: replay}
            exp_annotations: {summary: No replay is running}
          - exp_labels: {severity: critical, job: clickloop, service: adapter}
            exp_annotations: {summary: No adapter is running}

  - name: a large disk that is nearly full, and a small one
    interval: 1m
    input_series:
      - {series: 'clickloop_disk_free_bytes{service="trainer"}', values: 5000000000x12}
      - {series: 'clickloop_disk_used_bytes{service="trainer"}', values: 95000000000x12}
      - {series: 'clickloop_disk_free_bytes{service="worker"}', values: 524288000x12}
      - {series: 'clickloop_disk_used_bytes{service="worker"}', values: 1000000000x12}
    alert_rule_test:
      - alertname: DiskLow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, service: trainer}
            exp_annotations: {summary: The trainer's disk has 5% free}
      - alertname: DiskFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, service: worker}
            exp_annotations: {summary: The worker's disk has 500MiB free}

  - name: a worker stops committing, beside a spare one
    interval: 1m
    input_series:
      - {series: 'clickloop_join_last_success_timestamp_seconds{instance="a"}', values: 0+60x5 300x10}
      - {series: 'clickloop_join_last_success_timestamp_seconds{instance="b"}', values: 0+60x16}
      - {series: 'clickloop_join_partitions{instance="a"}', values: 4x16}
      - {series: 'clickloop_join_partitions{instance="b"}', values: 0x16}
    alert_rule_test:
      - {alertname: JoinStalled, eval_time: 8m}
      - alertname: JoinStalled
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: &stalled
              summary: A worker has stopped committing, or no worker has a partition

  - name: the workers lose Kafka
    interval: 1m
    input_series:
      - {series: clickloop_join_partitions, values: 4 0x6}
    alert_rule_test:
      - alertname: JoinStalled
        eval_time: 6m
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *stalled}]

  - name: a backlog of a minute's work grows to ten minutes'
    interval: 1m
    input_series:
      - {series: clickloop_join_records_total, values: 0+60000x40}
      - {series: clickloop_join_lag_records, values: 60000x20 600000x20}
      - {series: clickloop_join_pages_total, values: 0+30000x40}
      - {series: clickloop_train_lag_records, values: 30000x20 400000x20}
    alert_rule_test:
      - {alertname: JoinLag, eval_time: 20m}
      - {alertname: TrainerLag, eval_time: 20m}
      - alertname: JoinLag
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The join is 600k records behind}
      - alertname: TrainerLag
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The trainer is 400k records behind}

  - name: clicks stop, and later pages do
    interval: 1m
    input_series:
      - {series: 'clickloop_join_outage{topic="clicks", partition="0"}', values: 0 1x3 0x5}
      - {series: 'clickloop_join_outage{topic="clicks", partition="1"}', values: 0 1x3 0x5}
      - {series: 'clickloop_join_outage{topic="impressions", partition="0"}', values: 0x4 1x5}
      - {series: 'clickloop_join_unlabelled_pages_total{service="worker"}', values: 0x4 900x5}
      - {series: 'clickloop_train_lost_pages_total{service="trainer"}', values: 7x10}
    alert_rule_test:
      - alertname: ClickOutage
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Clicks have stopped on 2 of the partitions}
      - {alertname: ImpressionOutage, eval_time: 4m}
      - {alertname: PagesLost, eval_time: 4m}
      - {alertname: ClickOutage, eval_time: 8m}
      - alertname: ImpressionOutage
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Impressions have stopped on 1 of the partitions}
      - alertname: PagesLost
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, service: worker}
            exp_annotations: {summary: The worker reports pages that will never be learned}

  - name: a few rejects, and then many
    interval: 1m
    input_series:
      - {series: 'clickloop_join_records_total{service="worker", topic="impressions"}', values: 0+900x45}
      - {series: 'clickloop_join_records_total{service="worker", topic="clicks"}', values: 0+100x45}
      - {series: 'clickloop_join_rejects_total{service="worker"}', values: 0+5x20 150+50x24}
    alert_rule_test:
      - {alertname: Rejects, eval_time: 20m}
      - alertname: Rejects
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, service: worker}
            exp_annotations: {summary: The worker rejects 5% of its input}

  - name: the adapter keeps up but rejects, and then waits, falls behind and stops
    interval: 1m
    input_series:
      - {series: 'clickloop_adapter_records_total{service="adapter"}', values: 0+6000x15 90000x14}
      - {series: 'clickloop_adapter_rejects_total{service="adapter"}', values: 0+600x15 9000x14}
      - {series: clickloop_adapter_lag_records, values: 20000x15 90000x14}
      - {series: clickloop_adapter_last_success_timestamp_seconds, values: 0+60x15 900x14}
      - {series: 'clickloop_adapter_outage{topic="taps"}', values: 0x15 1x14}
    alert_rule_test:
      - alertname: Rejects
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, service: adapter}
            exp_annotations: {summary: The adapter rejects 10% of its input}
      - {alertname: AdapterStalled, eval_time: 15m}
      - {alertname: AdapterLag, eval_time: 15m}
      - {alertname: AdapterOutage, eval_time: 15m}
      - alertname: AdapterStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The adapter has stopped committing}
      - alertname: AdapterLag
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The adapter is 90k records behind}
      - alertname: AdapterOutage
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, topic: taps}
            exp_annotations: {summary: The adapter waits for taps}

  - name: the trainer stops for an alarm, and then for no reason
    interval: 1m
    input_series:
      - {series: clickloop_join_examples_total, values: 0+1000x50}
      - {series: clickloop_train_examples_total, values: 500x50}
      - {series: 'clickloop_train_click_rate_alarm{kind="collapse"}', values: 1x30 0x19}
      - {series: 'clickloop_train_click_rate_alarm{kind="spike"}', values: 0x50}
    alert_rule_test:
      - {alertname: TrainerStalled, eval_time: 30m}
      - alertname: ClickRateAlarm
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, kind: collapse}
            exp_annotations: {summary: A click-rate collapse has stopped the trainer}
      - alertname: TrainerStalled
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Examples arrive, and the trainer learns none"}

  - name: two models drift, and one has a bad minute
    interval: 1m
    input_series:
      - {series: 'clickloop_train_calibration_ratio{model="dstn"}', values: 1.5x30}
      - {series: 'clickloop_train_calibration_ratio{model="dcn"}', values: 0.5x30}
      - {series: 'clickloop_train_calibration_ratio{model="memonet"}', values: 1x10 2 1x19}
      - {series: 'clickloop_train_refused_updates_total{model="dstn"}', values: 1+2x30}
      - {series: 'clickloop_train_refused_updates_total{model="memonet"}', values: 1x10 2x19}
    alert_rule_test:
      - alertname: Calibration
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, model: dstn}
            exp_annotations: {summary: dstn predicts 1.50 times the clicks}
          - exp_labels: {severity: warning, model: dcn}
            exp_annotations: {summary: dcn predicts 0.50 times the clicks}
      - alertname: UpdatesRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, model: dstn}
            exp_annotations: {summary: Updates of dstn keep exploding}

  - name: a champion ages, beside a registry that has none
    interval: 1m
    input_series:
      - {series: 'clickloop_replay_champion_published_timestamp_seconds{instance="a"}', values: 1x1450}
      - {series: 'clickloop_replay_champion_published_timestamp_seconds{instance="b"}', values: 0x1450}
      - {series: clickloop_train_version, values: 0x300 1x1149}
    alert_rule_test:
      - {alertname: NoChampion, eval_time: 5h}
      - alertname: NoChampion
        eval_time: 9h
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "There are versions, and none has become champion"}
      - {alertname: ChampionOld, eval_time: 23h}
      - alertname: ChampionOld
        eval_time: 24h10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The champion was published over a day ago}

  - name: verdicts are withheld for fidelity, until one promotes
    interval: 1m
    input_series:
      - {series: 'clickloop_replay_verdicts_total{verdict="withheld"}', values: 0x9 1x9 4x19}
      - {series: 'clickloop_replay_verdicts_total{verdict="promote"}', values: 5x34 6x4}
      - {series: clickloop_replay_fidelity_alarm, values: 0x9 1x24 0x4}
    alert_rule_test:
      - {alertname: VerdictsWithheld, eval_time: 19m}
      - alertname: VerdictsWithheld
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Verdicts are being withheld, and nothing has been promoted for 6 hours
      - alertname: Fidelity
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Replayed auctions are unlike the logged ones}
      - {alertname: VerdictsWithheld, eval_time: 36m}
      - {alertname: Fidelity, eval_time: 36m}

  - name: a server refuses requests, and another is only asked whether it is ready
    interval: 1m
    input_series:
      - {series: 'clickloop_serve_requests_total{instance="a", endpoint="rank", status="200"}', values: 0+75x10}
      - {series: 'clickloop_serve_requests_total{instance="a", endpoint="rank", status="503"}', values: 0+25x10}
      - {series: 'clickloop_serve_requests_total{instance="b", endpoint="ready", status="503"}', values: 0+6x10}
      - {series: 'clickloop_serve_stale_model{instance="a"}', values: 1x10}
      - {series: 'clickloop_serve_stale_model{instance="b"}', values: 0x7 1x2}
    alert_rule_test:
      - alertname: ServerUnavailable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a answers 25% of requests with 503 or 500}
      - alertname: StaleModel
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a cannot load the champion, and serves an older model"}

  - name: one server is cut off from Kafka, one is busy, and one is swamped
    interval: 1m
    input_series:
      - {series: 'clickloop_serve_last_kafka_timestamp_seconds{instance="a"}', values: 1x10}
      - {series: 'clickloop_serve_last_kafka_timestamp_seconds{instance="b"}', values: 0+60x10}
      - {series: 'clickloop_serve_last_kafka_timestamp_seconds{instance="c"}', values: 0+60x10}
      - {series: 'clickloop_serve_waiting_events{instance="a"}', values: 40x10}
      - {series: 'clickloop_serve_waiting_events{instance="b"}', values: 40x10}
      - {series: 'clickloop_serve_waiting_events{instance="c"}', values: 20000x10}
      - {series: 'clickloop_serve_history_lag_records{instance="b"}', values: 200x10}
      - {series: 'clickloop_serve_history_lag_records{instance="c"}', values: 50000x10}
      - {series: 'clickloop_serve_unlogged_events_total{instance="a"}', values: 0x7 3x2}
      - {series: 'clickloop_serve_unlogged_events_total{instance="b"}', values: 9x10}
    alert_rule_test:
      - alertname: EventsWaiting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a holds 40 events that Kafka has not taken}
          - exp_labels: {severity: critical, instance: c}
            exp_annotations: {summary: c holds 20k events that Kafka has not taken}
      - alertname: EventsUnlogged
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a has lost pages or clicks}
      - alertname: HistoriesStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a ranks with old histories}
          - exp_labels: {severity: warning, instance: c}
            exp_annotations: {summary: c ranks with old histories}
