"""The live display: redrawn on a terminal, and a line every few seconds anywhere else."""

import time
from collections.abc import Mapping
from typing import Self

from rich.console import Console
from rich.live import Live

from infra.output import table
from infra.scrape import Scrape
from trainer.registry import Registry

_LINE_INTERVAL = 5.0  # seconds
_VERDICTS = 6


def describe(scrape: Scrape) -> str:
    """One service's state, in a line."""

    def count(name: str, **labels: str) -> str:
        return f"{scrape.total(name, **labels):,.0f}"

    def waits(name: str) -> str:
        silent = [topic for topic, out in scrape.by(name, "topic").items() if out]
        return "".join(f", WAITING for {topic}" for topic in silent)

    if scrape.service == "adapter":
        return (
            f"{count('adapter_records_total')} records, lag {count('adapter_lag_records')}, "
            f"{count('adapter_rejects_total')} rejects{waits('adapter_outage')}"
        )
    if scrape.service == "worker":
        return (
            f"{count('join_records_total')} events, lag {count('join_lag_records')}, "
            f"{count('join_open_pages')} open pages, {count('join_rejects_total')} rejects"
        ) + waits("join_outage")
    if scrape.service == "trainer":
        alarms = scrape.by("train_click_rate_alarm", "kind")
        aucs = ", ".join(f"{m} {auc:.3f}" for m, auc in scrape.by("train_auc", "model").items())
        return (
            f"{count('train_examples_total')} examples, lag {count('train_lag_records')}, "
            f"version {count('train_version')}, AUC {aucs or '-'}"
        ) + "".join(f", STOPPED by a click-rate {kind}" for kind, on in alarms.items() if on)
    if scrape.service == "replay":
        versions = scrape.by("replay_champion_version", "model")
        champion = "".join(f"{model}/{version:.0f}" for model, version in versions.items())
        deciding = scrape.total("replay_deciding")
        work = f"{count('replay_verdicts_total')} verdicts" if deciding else "helping"
        return f"{work}, champion {champion or '-'}"
    if scrape.service == "server":
        roles = scrape.by("serve_version", "role")
        parts = [f"{count('serve_pages_total')} pages"]
        if timed := scrape.total("serve_duration_seconds_count", endpoint="rank"):
            seconds = scrape.total("serve_duration_seconds_sum", endpoint="rank")
            parts[0] += f" in {1000 * seconds / timed:.1f} ms each"
        parts.append(f"version {roles['champion']:.0f}" if roles.get("champion") else "no model")
        if roles.get("canary"):
            parts.append(f"canary {roles['canary']:.0f}")
        if scrape.total("serve_stale_model"):
            parts.append("STALE")
        if scrape.total("serve_unlogged_events_total"):
            parts.append(f"{count('serve_unlogged_events_total')} events UNLOGGED")
        return ", ".join(parts)
    return "running"


class Display:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._started = self._printed = time.monotonic()
        self._told = set(registry.judged())
        self._verdicts: list[list[str]] = []

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def update(self, stage: str, services: Mapping[str, Scrape | None]) -> None:
        now = time.monotonic()
        versions = sorted(set(self._registry.judged()) - self._told)
        self._told.update(versions)
        news = [
            [verdict.model, f"{verdict.verdict} ({verdict.reason})"]
            for version in versions
            for verdict in self._registry.verdicts(version)
        ]
        rows = [[name, describe(s) if s else "starting"] for name, s in services.items()]
        heading = [f"{now - self._started:.0f} s", stage]
        if self._console.is_terminal:
            self._verdicts = (self._verdicts + news)[-_VERDICTS:]
            grid = table(["", ""], [heading, *rows, ["", ""], *self._verdicts])
            self._live.update(grid, refresh=True)
            return
        lines = [": ".join(row) for row in news]
        if now - self._printed >= _LINE_INTERVAL:
            self._printed = now
            lines.append(" | ".join(": ".join(row) for row in [heading, *rows]))
        for line in lines:
            self._console.out(line, highlight=False)
