"""The deciding replay consumer: gives every version its verdicts, once, and moves the champion.

A version's verdicts are stored first. The champion and the announcements follow from them, and are
made good after a crash.
"""

import contextlib
import logging
import time

import msgspec
from confluent_kafka import KafkaException

from clickloop.announcer import Announcer
from clickloop.config import Config
from clickloop.duration import wall_time
from clickloop.kafka import Kafka, KafkaAway
from clickloop.signals import Signals
from clickloop.verdict import Verdict
from simulator.trials import metrics
from simulator.trials.auction_topic import UnseenAuctions, reader_from_now
from simulator.trials.board import Board, shared
from simulator.trials.canary import Experiment
from simulator.trials.gate import infidelity, next_to_judge
from simulator.trials.trial import Trial, dismiss
from trainer.manifest import Manifest, split_name
from trainer.orders import Pointer
from trainer.registry import DamagedVersion, Registry

_SWAP = 5000  # milliseconds within which a server takes a canary up
_UNTRIED = 100  # pages that should have been the canary's, after which no server is running it

_log = logging.getLogger("clickloop")


class ReplayConsumer:
    def __init__(self, config: Config, registry: Registry, signals: Signals) -> None:
        self._config = config
        self._signals = signals
        self._registry = registry
        self._kafka = Kafka(config)
        self._kafka.ensure_topics()
        self._announcer = Announcer(self._kafka, "verdicts")
        self._champion = metrics.Champion(self._registry)
        self._board = Board(self._registry.folder)

    def run(self) -> None:
        registry, signals, settings = self._registry, self._signals, self._config.replay
        self._board.clear()  # of what a killed decider left
        for version in registry.judged():
            self._act_on(registry.verdicts(version))
        while not signals.stop:
            draining = signals.drain  # read first: by then the last version is in the registry
            waiting = self._waiting()
            metrics.WAITING.set(len(waiting))
            self._champion.tell(registry.pointer().champion)
            if waiting:
                enough = settings.least_requests if draining else settings.requests
                kept = waiting[-max(1, self._config.train.keep - 1) :]  # safe from the next pruning
                try:
                    self._judge(next_to_judge(kept, enough), waiting)
                except (KafkaAway, KafkaException) as error:
                    if draining or "AUTHORIZATION" in str(error):
                        raise
                    _log.warning("the trial will start again: %s", error)
                    time.sleep(1)
            elif draining:
                return
            else:
                time.sleep(0.25)

    def _waiting(self) -> list[Manifest]:
        manifests, orders = [], self._registry.orders()
        for version in sorted(set(self._registry.versions()) - set(self._registry.judged())):
            with contextlib.suppress(DamagedVersion):
                manifest = self._registry.manifest(version)
                if orders.abandons(manifest):
                    self._record(
                        manifest, dismiss(manifest, None, "superseded", "it was rolled back")
                    )
                else:
                    manifests.append(manifest)
        return manifests

    def _judge(self, challenger: Manifest, waiting: list[Manifest]) -> None:
        registry = self._registry
        pointer = registry.pointer()
        registry.point(msgspec.structs.replace(pointer, judging=challenger.version, canary=None))
        for older in waiting[: waiting.index(challenger)]:
            why = f"version {challenger.version} was ready before its turn came"
            self._record(older, dismiss(older, pointer.champion, "superseded", why))
        try:
            trial = Trial(self._config, registry, challenger)
        except DamagedVersion as error:
            self._record(challenger, dismiss(challenger, pointer.champion, "withheld", str(error)))
            return
        if pointer.champion:
            try:
                trial.oppose(registry, pointer.champion)
            except DamagedVersion as error:
                _log.warning("judging as if there were no champion: %s", error)
        if not (verdicts := self._replay(trial, pointer)):
            return
        if self._config.serve.canary and not pointer.pinned and (first := trial.doubtful(verdicts)):
            experiment = self._canary(first.model, pointer.obeyed)
            if self._interrupted(pointer.obeyed):
                return
            if experiment.canary and len(experiment.auctions) >= self._config.replay.least_requests:
                with metrics.SECONDS.time():
                    verdicts[verdicts.index(first)] = trial.settled(first, experiment)
        if registry.orders().serial == pointer.obeyed:
            self._record(challenger, verdicts)

    def _replay(self, trial: Trial, pointer: Pointer) -> list[Verdict]:
        """No verdicts if it was interrupted."""

        def wanted() -> bool:
            return not self._interrupted(pointer.obeyed)

        unseen = self._gather(trial, pointer.obeyed)
        if not wanted():
            return []
        with metrics.SECONDS.time():
            with shared(self._board, trial, unseen.auctions, unseen.places, wanted):
                logbook = trial.logbook(unseen.auctions)
            return trial.verdicts(logbook, self._crowns(pointer)) if wanted() else []

    def _interrupted(self, obeyed: int) -> bool:
        """An order may have changed the champion, so the trial starts again."""
        return self._signals.stop or self._registry.orders().serial != obeyed

    def _crowns(self, pointer: Pointer) -> bool:
        return self._config.replay.promotion == "automatic" and not pointer.pinned

    def _gather(self, trial: Trial, obeyed: int) -> UnseenAuctions:
        """Waits for enough requests. Past the deadline or a feed's end, fewer will do."""
        settings, signals = self._config.replay, self._signals
        deadline = time.monotonic() + settings.deadline / 1000
        unseen = UnseenAuctions(self._kafka, [manifest.position for manifest in trial.manifests])
        reader, auctions = unseen.reader, unseen.auctions
        with contextlib.closing(reader):
            while len(auctions) < settings.requests and not reader.stopped:
                if self._interrupted(obeyed):
                    break
                if signals.drain:
                    reader.stop_at_present_end()
                unseen.read(settings.requests)
                metrics.GATHERED.set(len(auctions))
                late = reader.feed_ended or time.monotonic() > deadline
                if late and len(auctions) >= settings.least_requests:
                    break
        return unseen

    def _canary(self, challenger: str, obeyed: int) -> Experiment:
        """Has the server try a challenger, until enough of its pages have come or the deadline."""
        config, started = self._config, wall_time()
        deadline = started + config.join.window + config.replay.deadline
        experiment = Experiment(challenger, config.auction.mainline_slots, config.replay.requests)
        untried = 0  # pages that no server gave the challenger a share of
        with contextlib.closing(reader_from_now(self._kafka)) as reader:
            self._offer(challenger, deadline)
            _log.info("%s: in doubt, so it goes to the canary", challenger)
            while experiment.canary < config.replay.canary_requests:
                over = self._signals.drain or reader.feed_ended or time.time() * 1000 > deadline
                if over or self._interrupted(obeyed) or untried * config.serve.canary > _UNTRIED:
                    break
                for received in reader.read():
                    experiment.add(received.record)
                    untried += not experiment.canary and received.time > started + _SWAP
                metrics.GATHERED.set(experiment.canary)
        self._offer(None, 0)
        return experiment

    def _offer(self, canary: str | None, until: int) -> None:
        pointer = self._registry.pointer()
        pointer.canary, pointer.canary_until = canary if pointer.judging else None, until
        self._registry.point(pointer)

    def _record(self, manifest: Manifest, verdicts: list[Verdict]) -> None:
        self._registry.record(manifest.version, verdicts)
        self._act_on(verdicts)
        metrics.count(verdicts)
        for verdict in verdicts:
            level = logging.WARNING if infidelity(verdict.evidence) else logging.INFO
            _log.log(level, "%s: %s (%s)", verdict.model, verdict.verdict, verdict.reason)

    def _act_on(self, verdicts: list[Verdict]) -> None:
        pointer = self._registry.pointer()
        winners = [verdict.model for verdict in verdicts if verdict.verdict == "promote"]
        if pointer.judging == split_name(verdicts[0].model)[1]:
            pointer.judging = pointer.canary = None
            if winners and self._crowns(pointer):
                pointer.crown(winners[-1])
            self._registry.point(pointer)
        self._champion.tell(pointer.champion)
        for verdict in verdicts:
            self._announcer.announce(verdict.model, verdict)
