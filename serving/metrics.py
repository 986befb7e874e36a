"""The server's Prometheus metrics. With several workers, each scrape covers them all."""

from functools import cache
from typing import Any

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
    "1 while the champion, the canary or the newest counters cannot be loaded",
    multiprocess_mode="livemax",
)
UNLOGGED = Counter("clickloop_serve_unlogged_events", "Pages and clicks that never reached Kafka")
WAITING = Gauge(
    "clickloop_serve_waiting_events",
    "Pages and clicks held until Kafka takes them",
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

ARMS = (PAGES.labels("control"), PAGES.labels("canary"))


def answered(endpoint: str, status: int, seconds: float) -> None:
    count, durations = _series(endpoint, status)
    count.inc()
    durations.observe(seconds)


@cache
def _series(endpoint: str, status: int) -> tuple[Counter, Histogram]:
    return REQUESTS.labels(endpoint, status), SECONDS.labels(endpoint)


def in_use(roster: Any) -> None:
    for role, scorer in (("champion", roster.champion), ("canary", roster.canary)):
        VERSION.labels(role).set(scorer.version if scorer else 0)
    VERSION.labels("counters").set(roster.counters_of.version if roster.counters_of else 0)
    STALE.set(bool(roster.fault))


for _endpoint in ("score", "rank"):  # so that the first refusal shows as a rise
    for _status in (200, 400, 503):
        _series(_endpoint, _status)
