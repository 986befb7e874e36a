"""What is wrong, judged from one look at the services, Kafka and the registry.

A problem is named for the alert in prometheus/alerts.yml that watches the same thing over time.
"""

import shutil
import time
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from clickloop.targets import Target
from infra.scrape import Scrape
from simulator.trials.gate import infidelity
from trainer.manifest import split_name
from trainer.registry import Registry

_SILENCE = 60  # seconds with no commit, or no word from Kafka
_BACKLOG = 100_000  # records
_SERVER_BACKLOG = 10_000
_REJECTED = 0.01
_CALIBRATED = (0.8, 1.25)
_OLD_CHAMPION = 24 * 3600  # seconds
_WITHHELD = 3  # versions in a row
_LOOK_BACK = 20  # versions
_LOW_DISK, _FULL_DISK = 0.1, 2**30  # a share; bytes


@dataclass(frozen=True)
class Problem:
    alert: str
    severity: Literal["critical", "warning"]
    message: str


def critical(alert: str, message: str) -> Problem:
    return Problem(alert, "critical", message)


def warning(alert: str, message: str) -> Problem:
    return Problem(alert, "warning", message)


def ago(moment: float) -> str:
    seconds = max(0, time.time() - moment)
    for size, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


def service_problems(target: Target, scrape: Scrape | None) -> Iterator[Problem]:
    who = f"the {target.service} (pid {target.pid} on {target.host})"
    if not target.alive:
        yield critical("ServiceDown", f"{who} was killed: start it again, or delete {target.path}")
    elif scrape is None and target.address:
        yield critical("ServiceDown", f"{who} does not answer at {target.address}: restart it")
    elif scrape and scrape.service in _CHECKS:
        yield from _CHECKS[scrape.service](scrape)


def _intake(scrape: Scrape, prefix: str, stalled: str) -> Iterator[Problem]:
    """What the worker and the adapter have in common."""
    who, committed = scrape.service, scrape.total(f"{prefix}_last_success_timestamp_seconds")
    if 0 < committed < time.time() - _SILENCE:
        yield critical(stalled, f"the {who} last committed {ago(committed)}: read its log")
    rejects, records = (scrape.total(f"{prefix}_{name}_total") for name in ("rejects", "records"))
    if rejects > _REJECTED * records:
        share = f"{rejects:,.0f} of its {records:,.0f} records"
        yield warning("Rejects", f"the {who} has rejected {share}: see `clickloop rejects`")


def _adapter(scrape: Scrape) -> Iterator[Problem]:
    yield from _intake(scrape, "adapter", "AdapterStalled")
    for topic, silent in scrape.by("adapter_outage", "topic").items():
        if silent:
            yield critical("AdapterOutage", f"the adapter waits for {topic}: check its producer")
    if (lag := scrape.total("adapter_lag_records")) > _BACKLOG:
        yield warning("AdapterLag", f"the adapter is {lag:,.0f} records behind: see if that falls")


def _worker(scrape: Scrape) -> Iterator[Problem]:
    yield from _intake(scrape, "join", "JoinStalled")
    for topic, alert in (("clicks", "ClickOutage"), ("impressions", "ImpressionOutage")):
        if scrape.total("join_outage", topic=topic):
            yield critical(alert, f"{topic} have stopped and the join waits: check their producer")


def _trainer(scrape: Scrape) -> Iterator[Problem]:
    for kind, raised in scrape.by("train_click_rate_alarm", "kind").items():
        if raised:
            remedy = "mend the logs, or restart it with `clickloop train --accept-click-rate`"
            yield critical("ClickRateAlarm", f"a click-rate {kind} stopped the trainer: {remedy}")
    if (lag := scrape.total("train_lag_records")) > _BACKLOG:
        yield warning("TrainerLag", f"the trainer is {lag:,.0f} records behind: see if that falls")
    for model, ratio in scrape.by("train_calibration_ratio", "model").items():
        if not _CALIBRATED[0] <= ratio <= _CALIBRATED[1]:
            off = f"{model} predicts {ratio:.2f} times the clicks"
            yield warning("Calibration", f"{off}: if that lasts, look for a change in the logs")


def _server(scrape: Scrape) -> Iterator[Problem]:
    seen = scrape.total("serve_last_kafka_timestamp_seconds")
    waiting, cut_off = scrape.total("serve_waiting_events"), seen < time.time() - _SILENCE
    if not scrape.total("serve_version", role="champion"):
        yield warning("NoChampion", "the server has no model yet: see `clickloop models`")
    if scrape.total("serve_stale_model"):
        yield critical("StaleModel", "the server cannot load the champion: read its log")
    if waiting > (0 if cut_off else _SERVER_BACKLOG):
        held = f"the server holds {waiting:,.0f} events for Kafka"
        yield critical("EventsWaiting", f"{held}: restore Kafka")
    if lost := scrape.total("serve_unlogged_events_total"):
        yield warning("EventsUnlogged", f"the server has lost {lost:,.0f} events: read its log")
    if cut_off or scrape.total("serve_history_lag_records") > _SERVER_BACKLOG:
        yield warning("HistoriesStale", "the server's histories are behind: check its Kafka link")


_CHECKS = {"adapter": _adapter, "worker": _worker, "trainer": _trainer, "server": _server}


def join_problems(lag: Mapping[str, int], workers: int) -> Iterator[Problem]:
    if not workers:
        yield critical("ServiceMissing", "no worker is joining: start `faust -A stream worker`")
    elif (behind := sum(lag.values())) > _BACKLOG:
        yield warning("JoinLag", f"the join is {behind:,} records behind: if it grows, add workers")


def registry_problems(registry: Registry, idle: Container[str]) -> Iterator[Problem]:
    """`idle` names the services that should be at work on it, and are not."""
    for service, command in (("trainer", "train"), ("replay", "replay")):
        if service in idle:
            problem = critical if registry.versions() else warning  # else it may never have run
            remedy = f"start `clickloop {command}`, or set registry"
            yield problem("ServiceMissing", f"no {service} uses {registry.url}: {remedy}")
    if champion := registry.pointer().champion:
        published = registry.manifest(split_name(champion)[1]).published / 1000
        if published < time.time() - _OLD_CHAMPION:
            old = f"the champion, {champion}, was published {ago(published)}"
            yield warning("ChampionOld", f"{old}: `clickloop models` says why none has followed")
    judged = [registry.verdicts(version) for version in registry.judged()[-_LOOK_BACK:]]
    trials = [verdicts for verdicts in judged if any(v.verdict != "superseded" for v in verdicts)]
    outcomes = [{verdict.verdict for verdict in verdicts} for verdicts in trials[-_WITHHELD:]]
    if trials and (fault := max(infidelity(verdict.evidence) for verdict in trials[-1])):
        yield warning("Fidelity", f"in the last trial, {fault}")
    elif sum("withheld" in given and "promote" not in given for given in outcomes) == _WITHHELD:
        why = next(verdict.reason for verdict in trials[-1] if verdict.verdict == "withheld")
        yield warning("VerdictsWithheld", f"the last {_WITHHELD} verdicts were withheld: {why}")


def disk_room(home: Path) -> tuple[int, int]:
    """Free and used bytes of the disk that holds `home`, or will."""
    home = home.absolute()
    disk = shutil.disk_usage(next(folder for folder in (home, *home.parents) if folder.exists()))
    return disk.free, disk.used


def disk_problems(home: Path, free: int, used: int) -> Iterator[Problem]:
    left = f"{free / 2**30:.1f} GiB is left for {home}: make room, or lower train.keep"
    if free < _FULL_DISK:
        yield critical("DiskFull", left)
    elif free < _LOW_DISK * (free + used):
        yield warning("DiskLow", left)
