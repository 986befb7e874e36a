"""One version's trial: each of its models against the champion of the moment."""

import time
from collections.abc import Sequence

from clickloop.config import Config
from clickloop.records import Auction
from clickloop.verdict import Evidence, Outcome, Verdict
from serving.ranking import ModelScorer
from simulator.auction_log import rebuild
from simulator.gate import decide
from simulator.replay import Contender, Incumbent, Replay
from trainer.manifest import Manifest, split_name
from trainer.registry import Registry


def dismiss(manifest: Manifest, against: str | None, outcome: Outcome, why: str) -> list[Verdict]:
    """Verdicts for a version that gets no trial."""
    return [_verdict(name, against or "", outcome, why, Evidence()) for name in manifest.names()]


class Trial:
    """Loads both sides at once, so that it does not matter what the registry prunes meanwhile."""

    def __init__(self, config: Config, registry: Registry, challenger: Manifest) -> None:
        self._config = config
        self._challengers = {
            name: ModelScorer.load(registry, challenger, split_name(name)[0])
            for name in challenger.names()
        }
        self._champion: tuple[str, ModelScorer] | None = None
        self.manifests = [challenger]

    def oppose(self, registry: Registry, champion: str) -> None:
        model, version = split_name(champion)
        manifest = registry.manifest(version)
        self._champion = champion, ModelScorer.load(registry, manifest, model)
        self.manifests.append(manifest)

    def verdicts(self, auctions: Sequence[Auction]) -> list[Verdict]:
        """The champion's own successor goes first, so that a rival meets the freshest of them."""
        fields = self.manifests[0].blueprint.fields | self.manifests[-1].blueprint.fields
        replay = Replay(self._config.auction, rebuild(auctions, fields))
        champion: Contender
        if self._champion:
            against, champion = self._champion
        else:
            champion = Incumbent(replay.log)
            against = champion.name
        verdicts = []
        order = sorted(self._challengers.items(), key=lambda item: not _succeeds(item[1], champion))
        for name, challenger in order:
            evidence = replay.compare(champion, challenger)
            least = self._config.replay.least_requests
            outcome, why = decide(evidence, _succeeds(challenger, champion), least)
            verdicts.append(_verdict(name, against, outcome, why, evidence))
            if outcome == "promote":
                against, champion = name, challenger
        return verdicts


def _succeeds(challenger: ModelScorer, champion: Contender) -> bool:
    return (
        isinstance(champion, ModelScorer)
        and type(champion.model) is type(challenger.model)
        and champion.model.blueprint == challenger.model.blueprint
    )


def _verdict(name: str, against: str, outcome: Outcome, why: str, evidence: Evidence) -> Verdict:
    return Verdict(1, name, against, outcome, why, time.time_ns() // 10**6, evidence)
