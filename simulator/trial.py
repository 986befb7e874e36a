"""One version's trial: each of its models against the champion of the moment."""

import time
from collections.abc import Sequence

from clickloop.config import Config
from clickloop.records import Auction
from clickloop.verdict import Evidence, Outcome, Verdict
from simulator.auction_log import Rebuilder
from simulator.contenders import Average, Contender, Logged, Version, newest_counters
from simulator.gate import decide
from simulator.logbook import Logbook
from simulator.replay import Replay
from simulator.settings import Setting
from trainer.manifest import Manifest, split_name
from trainer.registry import Registry


def dismiss(manifest: Manifest, against: str | None, outcome: Outcome, why: str) -> list[Verdict]:
    """Verdicts for a version that gets no trial."""
    return [_verdict(name, against or "", outcome, why, Evidence()) for name in manifest.names()]


class Trial:
    """Loads both sides at once, so that it does not matter what the registry prunes meanwhile."""

    def __init__(self, config: Config, registry: Registry, challenger: Manifest) -> None:
        self._config = config
        self._challengers = [
            Version.load(registry, challenger, name) for name in challenger.names()
        ]
        self._champion: Version | None = None
        self._counters = newest_counters(registry, [challenger], config.join.window)
        self.manifests = [challenger]

    def oppose(self, registry: Registry, champion: str) -> None:
        manifest = registry.manifest(split_name(champion)[1])
        lag = self._config.join.window
        self._counters = self._counters or newest_counters(registry, [manifest], lag)
        self._champion = Version.load(registry, manifest, champion)
        self.manifests.append(manifest)

    def verdicts(self, auctions: Sequence[Auction], crowning: bool) -> list[Verdict]:
        """The champion's own successor goes first. If a winner is `crowning`, the next meets it."""
        config = self._config
        fields = self.manifests[0].fields | self.manifests[-1].fields
        logbook = Logbook(config.auction, Rebuilder(fields, self._counters)(auctions))
        champion = self._champion or incumbent(logbook)
        verdicts = []
        for challenger in sorted(self._challengers, key=lambda own: not _succeeds(own, champion)):
            replay = Replay(logbook, champion, challenger, config.replay.judge)
            # With no losers there is no choice to make, and no second price.
            evidence = replay.accuracy()
            if logbook.has_losers:
                evidence = replay.run([Setting(challenger=True)])[0].evidence
            successor = _succeeds(challenger, champion)
            outcome, why = decide(evidence, successor, config.replay.least_requests)
            verdicts.append(_verdict(challenger.name, champion.name, outcome, why, evidence))
            if outcome == "promote" and crowning:
                champion = challenger
        return verdicts


def incumbent(logbook: Logbook) -> Contender:
    """What there is to beat before any champion."""
    return (
        Logged()
        if logbook.has("pctr")
        else Average(rate=(logbook.clicks + 0.5) / (logbook.shown + 1))
    )


def _succeeds(challenger: Version, champion: Contender) -> bool:
    return (
        isinstance(champion, Version)
        and split_name(challenger.name)[1] > split_name(champion.name)[1]
        and challenger.scorer.model.blueprint.continues(champion.scorer.model.blueprint)
    )


def _verdict(name: str, against: str, outcome: Outcome, why: str, evidence: Evidence) -> Verdict:
    return Verdict(1, name, against, outcome, why, time.time_ns() // 10**6, evidence)
