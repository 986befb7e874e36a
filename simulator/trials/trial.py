"""One version's trial: each of its models against the champion of the moment."""

from collections.abc import Sequence
from itertools import takewhile

from clickloop.config import Config
from clickloop.duration import wall_time
from clickloop.features import Fields
from clickloop.records import Auction
from clickloop.verdict import Canary, Evidence, Outcome, Verdict
from simulator.auction_log import Rebuilder
from simulator.contenders import Average, Contender, Logged, Shadow, Version, newest_counters
from simulator.logbook import Logbook
from simulator.memo import Memo
from simulator.replay import Replay
from simulator.settings import Setting
from simulator.trials.canary import Experiment
from simulator.trials.gate import decide, settle, worth_a_canary
from simulator.trials.partition_scorer import PartitionScorer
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
        self._pairs: dict[str, tuple[Contender, Version]] = {}
        self._shadowed = False

    def oppose(self, registry: Registry, champion: str) -> None:
        manifest = registry.manifest(split_name(champion)[1])
        lag = self._config.join.window
        self._counters = self._counters or newest_counters(registry, [manifest], lag)
        self._champion = Version.load(registry, manifest, champion)
        self.manifests.append(manifest)

    @property
    def champion(self) -> str | None:
        return self._champion.name if self._champion else None

    def logbook(self, auctions: Sequence[Auction]) -> Logbook:
        return Logbook(self._config.auction, Rebuilder(self._fields(), self._counters)(auctions))

    def partition_scorer(self, auctions: Sequence[Auction]) -> PartitionScorer:
        """To be made before the logbook, which moves the counters on."""
        config, sides, lag = self._config.auction, self._sides(), self._config.join.window
        return PartitionScorer(config, sides, self._fields(), self._counters, lag, auctions)

    def receive(self, memos: dict[str, Memo]) -> None:
        """Takes in scores that need not be worked out again."""
        for side in self._sides():
            side.memo = side.memo or {}
            side.memo |= memos.get(side.name, {})

    def verdicts(self, logbook: Logbook, crowning: bool) -> list[Verdict]:
        """The champion's own successor goes first. If a winner is `crowning`, the next meets it."""
        champion = self._champion or incumbent(logbook)
        self._shadowed = logbook.has("shadow_pctr") and not logbook.by_versions
        verdicts = []
        for challenger in sorted(self._challengers, key=lambda own: not _succeeds(own, champion)):
            verdicts.append(self._try(logbook, champion, challenger))
            self._pairs[challenger.name] = champion, challenger
            if verdicts[-1].verdict == "promote" and crowning:
                champion = challenger
        for side in self._sides():
            side.memo = None  # a canary's requests are new
        return verdicts

    def doubtful(self, verdicts: list[Verdict]) -> Verdict | None:
        """The most hopeful of those that a canary could settle, after the last promotion."""
        open_ = takewhile(lambda verdict: verdict.verdict != "promote", reversed(verdicts))
        least = self._config.replay.least_requests
        hopeful = [
            verdict
            for verdict in open_
            if verdict.verdict == "withheld" and worth_a_canary(verdict.evidence, least)
            # A canary's pages must also have the incumbent's scores.
            if self._shadowed or isinstance(self._pairs[verdict.model][0], Version)
            # A promotion does not wait for a rival that reads as earning less.
            if verdict.evidence.delta["rpm"].value > 0
            or all(v.verdict != "promote" for v in verdicts)
        ]
        return max(hopeful, key=lambda verdict: verdict.evidence.delta["rpm"].value, default=None)

    def settled(self, first: Verdict, experiment: Experiment) -> Verdict:
        champion, challenger = self._pairs[first.model]
        if not isinstance(champion, Version):
            champion = Shadow(champion.name)
        verdict = self._try(self.logbook(experiment.auctions), champion, challenger)
        measured, control = experiment.changes(), self._champion or champion
        verdict.verdict, verdict.reason = settle(
            verdict.verdict, verdict.reason, measured.get("rpm"), control is champion
        )
        verdict.canary = Canary(
            control.name, experiment.canary, experiment.control, first.evidence.delta, measured
        )
        return verdict

    def _sides(self) -> list[Version]:
        return self._challengers + ([self._champion] if self._champion else [])

    def _fields(self) -> Fields:
        return self.manifests[0].fields | self.manifests[-1].fields

    def _try(self, logbook: Logbook, champion: Contender, challenger: Version) -> Verdict:
        replay = Replay(logbook, champion, challenger, self._config.replay.judge)
        # With no losers there is no choice to make, and no second price.
        evidence = replay.accuracy()
        if logbook.has_losers:
            evidence = replay.run([Setting(challenger=True)])[0].evidence
        # Before any champion, the logged scores may be those of a version that stood in for one.
        stood_in = not isinstance(champion, Version) and 2 * logbook.by_versions > logbook.requests
        successor = stood_in or _succeeds(challenger, champion)
        outcome, why = decide(evidence, successor, self._config.replay.least_requests)
        return _verdict(challenger.name, champion.name, outcome, why, evidence)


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
    return Verdict(1, name, against, outcome, why, wall_time(), evidence)
