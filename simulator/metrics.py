"""The replay consumer's Prometheus metrics."""

from collections.abc import Iterable
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from clickloop.verdict import Outcome, Verdict
from simulator.gate import infidelity

GATHERED = Gauge("clickloop_replay_gathered_requests", "Unseen requests held for the next verdict")
WAITING = Gauge("clickloop_replay_waiting_versions", "Versions with no verdict yet")
_CHAMPION = Gauge("clickloop_replay_champion_version", "The champion's version", ["model"])
CHAMPION_PUBLISHED = Gauge(
    "clickloop_replay_champion_published_timestamp_seconds",
    "When the champion's version was published; 0 while there is no champion",
)
SECONDS = Histogram(
    "clickloop_replay_duration_seconds",
    "Time taken to judge a version",
    buckets=(1, 2.5, 5, 10, 25, 50, 100, 250),
)
_VERDICTS = Counter("clickloop_replay_verdicts", "Verdicts given", ["verdict"])
_CHANGE = Gauge("clickloop_replay_change_ratio", "The last estimated change", ["model", "kpi"])
_INFIDELITY = Gauge(
    "clickloop_replay_infidelity_ratio",
    "Share of the last trial's auctions that were unrebuilt, differed when rerun, or failed",
    ["kind"],
)
_ALARM = Gauge("clickloop_replay_fidelity_alarm", "1 if one of those shares withheld the verdict")

for _outcome in get_args(Outcome):
    _VERDICTS.labels(_outcome)


def champion(name: str | None) -> None:
    if name:
        model, _, version = name.partition("/")
        _CHAMPION.clear()
        _CHAMPION.labels(model).set(int(version))


def count(verdicts: Iterable[Verdict]) -> None:
    for verdict in verdicts:
        _VERDICTS.labels(verdict.verdict).inc()
        if verdict.evidence.requests or verdict.evidence.unrebuilt:
            _ALARM.set(bool(infidelity(verdict.evidence)))
            for kind in ("unrebuilt", "rerun_error", "failed"):
                _INFIDELITY.labels(kind).set(getattr(verdict.evidence, kind) or 0)
        for kpi, delta in verdict.evidence.delta.items():
            _CHANGE.labels(verdict.model.partition("/")[0], kpi).set(delta.value)
