"""The replay consumer's Prometheus metrics."""

import contextlib
from collections.abc import Iterable
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from clickloop.verdict import Outcome, Verdict
from simulator.trials.gate import infidelity
from trainer.manifest import split_name
from trainer.registry import DamagedVersion, Registry

DECIDING = Gauge("clickloop_replay_deciding", "1 if this consumer decides, and 0 if it only helps")
PARTITIONS = Counter(
    "clickloop_replay_shared_partitions",
    "Partitions of shared trials: scored here, received from a helper, or overdue from one",
    ["outcome"],
)
GATHERED = Gauge("clickloop_replay_gathered_requests", "Unseen requests held for the next verdict")
WAITING = Gauge("clickloop_replay_waiting_versions", "Versions with no verdict yet")
_CHAMPION = Gauge("clickloop_replay_champion_version", "The champion's version", ["model"])
_CHAMPION_PUBLISHED = Gauge(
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
for _outcome in ("scored", "received", "overdue"):
    PARTITIONS.labels(_outcome)


class Champion:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._told: str | None = None

    def tell(self, name: str | None) -> None:
        if name and name != self._told:
            model, version = split_name(name)
            _CHAMPION.clear()
            _CHAMPION.labels(model).set(version)
            with contextlib.suppress(DamagedVersion):
                _CHAMPION_PUBLISHED.set(self._registry.manifest(version).published / 1000)
            self._told = name


def count(verdicts: Iterable[Verdict]) -> None:
    for verdict in verdicts:
        _VERDICTS.labels(verdict.verdict).inc()
        if verdict.evidence.requests or verdict.evidence.unrebuilt:
            _ALARM.set(bool(infidelity(verdict.evidence)))
            for kind in ("unrebuilt", "rerun_error", "failed"):
                _INFIDELITY.labels(kind).set(getattr(verdict.evidence, kind) or 0)
        for kpi, delta in verdict.evidence.delta.items():
            _CHANGE.labels(verdict.model.partition("/")[0], kpi).set(delta.value)
