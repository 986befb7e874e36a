"""The server's Prometheus metrics. With several workers, each scrape covers them all."""

from prometheus_client import Counter, Gauge, Histogram

REQUESTS = Counter("clickloop_serve_requests", "Requests answered", ["endpoint", "status"])
SECONDS = Histogram(
    "clickloop_serve_duration_seconds",
    "From a request's arrival to its answer",
    ["endpoint"],
    buckets=(0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1),
)
PAGES = Counter("clickloop_serve_pages", "Pages ranked, in the control and canary arms", ["arm"])
VERSION = Gauge(
    "clickloop_serve_version",
    "The version in use as champion, as canary and for its counters; 0 for none",
    ["role"],
    multiprocess_mode="livemin",
)
STALE = Gauge(
    "clickloop_serve_stale_model",
    "1 while the model that the registry names cannot be loaded, and an older one serves",
    multiprocess_mode="livemax",
)
UNLOGGED = Counter("clickloop_serve_unlogged_events", "Pages and clicks that never reached Kafka")
WAITING = Gauge(
    "clickloop_serve_waiting_events",
    "Pages and clicks held in memory until Kafka takes them",
    multiprocess_mode="livesum",
)
HISTORY_LAG = Gauge(
    "clickloop_serve_history_lag_records",
    "Records of the histories topic not yet in the local store",
    multiprocess_mode="livemax",
)
KAFKA_SEEN = Gauge(
    "clickloop_serve_last_kafka_timestamp_seconds",
    "When Kafka last answered; 0 if it never has",
    multiprocess_mode="livemin",
)

for _arm in ("control", "canary"):
    PAGES.labels(_arm)
