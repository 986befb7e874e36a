"""The replay consumer's Prometheus metrics."""

from collections.abc import Iterable
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from clickloop.verdict import Outcome, Verdict

GATHERED = Gauge("clickloop_replay_gathered_requests", "Unseen requests held for the next verdict")
WAITING = Gauge("clickloop_replay_waiting_versions", "Versions with no verdict yet")
CHAMPION = Gauge("clickloop_replay_champion_version", "The champion's version", ["model"])
SECONDS = Histogram(
    "clickloop_replay_duration_seconds",
    "Time taken to judge a version",
    buckets=(1, 2.5, 5, 10, 25, 50, 100, 250),
)
_VERDICTS = Counter("clickloop_replay_verdicts", "Verdicts given", ["verdict"])
_CHANGE = Gauge("clickloop_replay_change_ratio", "The last estimated change", ["model", "kpi"])
_UNREBUILT = Gauge("clickloop_replay_unrebuilt_ratio", "Share of auctions that could not be rerun")

for _outcome in get_args(Outcome):
    _VERDICTS.labels(_outcome)


def count(verdicts: Iterable[Verdict]) -> None:
    for verdict in verdicts:
        _VERDICTS.labels(verdict.verdict).inc()
        if verdict.verdict != "superseded":
            _UNREBUILT.set(verdict.evidence.unrebuilt)
        for kpi, delta in verdict.evidence.delta.items():
            _CHANGE.labels(verdict.model.partition("/")[0], kpi).set(delta.value)
