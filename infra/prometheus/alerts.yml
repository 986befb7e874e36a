# docs/operating.md says what to do for each. The rules expect one deployment, scraped as the job
# "clickloop" with a `service` label.
groups:
  - name: clickloop-services
    rules:
      - alert: ServiceDown
        expr: up{job="clickloop"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.service }} at {{ $labels.instance }} does not answer
      # A service that exits takes its target with it. The first three are always needed, and any
      # other is missed for a day.
      - alert: ServiceMissing
        expr: |
          absent(up{job="clickloop", service="worker"})
          or absent(up{job="clickloop", service="trainer"})
          or absent(up{job="clickloop", service="replay"})
          or (
            group by (job, service) (last_over_time(up{job="clickloop"}[1d]))
            unless group by (job, service) (up{job="clickloop"})
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.service }} is running
      - alert: DiskLow
        expr: |
          clickloop_disk_free_bytes / (clickloop_disk_free_bytes + clickloop_disk_used_bytes) < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }}'s disk has {{ $value | humanizePercentage }} free
      - alert: DiskFull
        expr: clickloop_disk_free_bytes < 2 ^ 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.service }}'s disk has {{ $value | humanize1024 }}B free

  - name: clickloop-join
    rules:
      - alert: JoinStalled
        expr: |
          time() - clickloop_join_last_success_timestamp_seconds > 60
          or sum(clickloop_join_partitions) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A worker has stopped committing, or no worker has a partition
      # Over five minutes' work, at the present pace.
      - alert: JoinLag
        expr: |
          sum(clickloop_join_lag_records) > 10000
          > 300 * sum(rate(clickloop_join_records_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The join is {{ $value | humanize }} records behind
      - alert: ClickOutage
        expr: sum(clickloop_join_outage{topic="clicks"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Clicks have stopped on {{ $value }} of the partitions
      - alert: ImpressionOutage
        expr: sum(clickloop_join_outage{topic="impressions"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Impressions have stopped on {{ $value }} of the partitions
      - alert: Rejects
        expr: |
          sum by (service) (rate(clickloop_join_rejects_total[10m]))
          / sum by (service) (rate(clickloop_join_records_total[10m])) > 0.01
          or sum by (service) (rate(clickloop_adapter_rejects_total[10m]))
          / sum by (service) (rate(clickloop_adapter_records_total[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} rejects {{ $value | humanizePercentage }} of its input
      - alert: PagesLost
        expr: |
          sum by (service) (increase(clickloop_join_unlabelled_pages_total[30m])) > 0
          or sum by (service) (increase(clickloop_adapter_lost_records_total[30m])) > 0
          or sum by (service) (increase(clickloop_train_lost_pages_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} reports pages that will never be learned

  # While the adapter waits, the join sees two quiet topics and raises nothing.
  - name: clickloop-adapter
    rules:
      - alert: AdapterStalled
        expr: time() - clickloop_adapter_last_success_timestamp_seconds > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The adapter has stopped committing
      - alert: AdapterLag
        expr: |
          sum(clickloop_adapter_lag_records) > 10000
          > 300 * sum(rate(clickloop_adapter_records_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The adapter is {{ $value | humanize }} records behind
      - alert: AdapterOutage
        expr: clickloop_adapter_outage == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The adapter waits for {{ $labels.topic }}

  - name: clickloop-trainer
    rules:
      # Over ten minutes of the join's output.
      - alert: TrainerLag
        expr: |
          sum(clickloop_train_lag_records) > 10000
          > 600 * (sum(rate(clickloop_join_pages_total[10m])) or vector(0))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The trainer is {{ $value | humanize }} records behind
      # A trainer that hangs stops measuring its lag too.
      - alert: TrainerStalled
        expr: |
          sum(increase(clickloop_train_examples_total[15m])) == 0
          and sum(increase(clickloop_join_examples_total[15m])) > 1000
          unless sum(clickloop_train_click_rate_alarm) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Examples arrive, and the trainer learns none
      - alert: ClickRateAlarm
        expr: clickloop_train_click_rate_alarm == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A click-rate {{ $labels.kind }} has stopped the trainer
      - alert: Calibration
        expr: |
          avg_over_time(clickloop_train_calibration_ratio[30m]) < 0.8
          or avg_over_time(clickloop_train_calibration_ratio[30m]) > 1.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.model }} predicts {{ $value | printf "%.2f" }} times the clicks'
      - alert: UpdatesRefused
        expr: increase(clickloop_train_refused_updates_total[30m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Updates of {{ $labels.model }} keep exploding

  - name: clickloop-replay
    rules:
      - alert: ChampionOld
        expr: time() - (clickloop_replay_champion_published_timestamp_seconds > 0) > 24 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The champion was published over a day ago
      - alert: NoChampion
        expr: |
          clickloop_replay_champion_published_timestamp_seconds == 0
          and on () clickloop_train_version > 0
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: There are versions, and none has become champion
      - alert: VerdictsWithheld
        expr: |
          sum(increase(clickloop_replay_verdicts_total{verdict="withheld"}[6h])) >= 3
          unless sum(increase(clickloop_replay_verdicts_total{verdict="promote"}[6h])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Verdicts are being withheld, and nothing has been promoted for 6 hours
      - alert: Fidelity
        expr: clickloop_replay_fidelity_alarm == 1
        labels: {severity: warning}
        annotations:
          summary: Replayed auctions are unlike the logged ones

  - name: clickloop-server
    rules:
      - alert: ServerUnavailable
        expr: |
          sum by (instance) (rate(clickloop_serve_requests_total{endpoint!="ready", status=~"5.."}[5m]))
          / sum by (instance) (rate(clickloop_serve_requests_total{endpoint!="ready"}[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} answers {{ $value | humanizePercentage }} of requests with 503 or 500'
      - alert: StaleModel
        expr: clickloop_serve_stale_model == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot load the champion, and serves an older model'
      # A busy server always holds a few.
      - alert: EventsWaiting
        expr: |
          clickloop_serve_waiting_events > 10000
          or clickloop_serve_waiting_events > 0
          and time() - clickloop_serve_last_kafka_timestamp_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} holds {{ $value | humanize }} events that Kafka has not taken'
      - alert: EventsUnlogged
        expr: increase(clickloop_serve_unlogged_events_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has lost pages or clicks'
      - alert: HistoriesStale
        expr: |
          clickloop_serve_history_lag_records > 10000
          or time() - clickloop_serve_last_kafka_timestamp_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} ranks with old histories'
