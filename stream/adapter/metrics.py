"""The adapter's Prometheus metrics. Outcomes are counted when their transaction commits."""

from prometheus_client import Counter, Gauge

OUTCOMES = {
    outcome: Counter(f"clickloop_adapter_{name}", meaning)
    for outcome, name, meaning in (
        ("records", "records", "Records read from the topics of [adapter]"),
        ("pages", "pages", "Pages written to the impressions"),
        ("clicks", "clicks", "Clicks written to the clicks"),
        ("rejects", "rejects", "Records written to the rejects"),
        ("repeats", "repeated_ads", "Ads dropped because their page had them already"),
        ("lost", "lost_records", "Offsets that Kafka deleted before they were read"),
    )
}
RECOVERIES = Counter("clickloop_adapter_recoveries", "Restarts from the last commit")
UP_TO_DATE = Gauge(
    "clickloop_adapter_last_success_timestamp_seconds", "When all read was committed"
)
LAG = Gauge("clickloop_adapter_lag_records", "Records not yet read", ["topic", "partition"])
OUTAGE = Gauge("clickloop_adapter_outage", "1 while time is held for a silent topic", ["topic"])
TIME = Gauge("clickloop_adapter_event_timestamp_seconds", "Event time")
HELD = Gauge("clickloop_adapter_held_events", "Events waiting for their turn or their page")
REMEMBERED = Gauge("clickloop_adapter_remembered_pages", "Pages whose clicks may yet come")
