"""A replay consumer that is not the decider: it scores partitions, and is ready to take over."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import KafkaException

from clickloop.config import Config
from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka
from clickloop.signals import Signals
from simulator.trials import metrics
from simulator.trials.auction_topic import auctions_at
from simulator.trials.board import Board, Call
from simulator.trials.trial import Trial
from trainer.folder import Unreachable
from trainer.lock import sole
from trainer.registry import Registry

_POLL = 0.2  # seconds between looks for a call
_RETRY = 1.0  # and between tries for the lock

_log = logging.getLogger("clickloop")


@contextlib.contextmanager
def turn_to_decide(config: Config, signals: Signals) -> Iterator[bool]:
    """Helps until it holds the registry's lock. Gives false if it was told to end before that."""
    registry = Registry(config)
    with contextlib.ExitStack() as held:

        def take_lock() -> bool:
            try:
                held.enter_context(sole(registry.folder, "replay"))
            except Unreachable:
                raise
            except ClickloopError:
                return False
            return True

        if not (deciding := take_lock()):
            _log.info("another replay decides on %s, so this one helps", registry.url)
            helper, champion = Helper(config), metrics.Champion(registry)
            with ThreadPoolExecutor(1) as pool, _without_notices_of_waiting():
                helping = pool.submit(helper.run)
                try:
                    while not (deciding or signals.stop or helping.done()):
                        with contextlib.suppress(Unreachable):
                            champion.tell(registry.pointer().champion)
                            if signals.drain and {*registry.versions()} <= {*registry.judged()}:
                                break
                            deciding = take_lock()
                        time.sleep(_RETRY * (not deciding))
                finally:
                    helper.stop.set()
                helping.result()
            if deciding:
                _log.info("the other replay has gone, so this one decides")
        metrics.DECIDING.set(deciding)
        yield deciding


@contextlib.contextmanager
def _without_notices_of_waiting() -> Iterator[None]:
    """Each try for an object store's lease would log one."""

    def keep(record: logging.LogRecord) -> bool:
        return record.module != "lock" or record.levelno > logging.INFO

    _log.addFilter(keep)
    try:
        yield
    finally:
        _log.removeFilter(keep)


class Helper:
    def __init__(self, config: Config) -> None:
        self.stop = threading.Event()
        self._config = config
        self._registry = Registry(config)
        self._board = Board(self._registry.folder)
        self._kafka = Kafka(config)

    def run(self) -> None:
        answered, warned = None, ""
        while not self.stop.wait(_POLL):
            try:
                self._board.volunteer()
                standing = answered is not None and self._board.stands(answered)
                if not standing and (call := self._board.call()) and call != answered:
                    self._answer(answered := call)
                warned = ""
            except (ClickloopError, KafkaException) as error:
                if warned != (warned := str(error)):
                    _log.warning("cannot help for now: %s", error)
        with contextlib.suppress(ClickloopError):
            self._board.take_volunteer()  # any other helper offers again

    def _answer(self, call: Call) -> None:
        """It claims nothing until it is ready, so that a slow start holds no one up."""
        board, registry = self._board, self._registry

        def wanted() -> bool:
            return not self.stop.is_set() and board.stands(call)

        trial = Trial(self._config, registry, registry.manifest(call.challenger))
        if call.champion:
            trial.oppose(registry, call.champion)
        if not (auctions := auctions_at(self._kafka, call.places, wanted)):
            return
        scorer = trial.partition_scorer(auctions)
        try:
            for partition, share in call.shares(auctions).items():
                if wanted() and board.claim(call, partition):
                    board.deliver(call, partition, scorer.score(share, wanted))
                    metrics.PARTITIONS.labels("scored").inc()
        finally:
            if board.call() != call:  # it may have written after the decider cleared up
                board.clear(call)
