"""Sends the server's pages and clicks to Kafka without ever waiting, and counts what is lost."""

import contextlib
import logging
import threading
import time
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from clickloop.config import Config
from clickloop.kafka import Kafka
from serving import metrics
from serving.unsent import Event, Unsent

_HELD_KILOBYTES = 512 * 1024  # while Kafka is away
_FILE_BYTES = 32 * 2**20
_WARNING_INTERVAL = _REMAKE_INTERVAL = 10.0  # seconds
_WITH_A_FAILED_PRODUCER = (KafkaError._FATAL, KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)

_log = logging.getLogger("clickloop")


class Outbox:
    """After a crash, the last second's events may be sent twice. The join counts each once."""

    def __init__(self, config: Config) -> None:
        self.folder = config.home / "state" / "unsent"
        self._kafka = Kafka(config)
        self._warned = -_WARNING_INTERVAL
        self._broken, self._remade = False, -_REMAKE_INTERVAL
        self._lock = threading.Lock()
        self._newest = Unsent.new(self.folder)
        self._older: list[Unsent] = []
        self._producer = self._connect()
        self.tend()

    def _connect(self) -> Producer:
        return self._kafka.producer(
            {
                "message.timeout.ms": 0,
                "queue.buffering.max.kbytes": _HELD_KILOBYTES,
                "queue.buffering.max.messages": 2_000_000,
                "reconnect.backoff.max.ms": 1000,
                "logger": None,  # it cannot be called during a fatal error
            }
        )

    def send(self, kind: int, key: bytes, data: bytes) -> bool:
        """Returns whether the event is on its way."""
        with self._lock:
            try:
                self._produce(self._newest, event := (kind, key, data))
            except BufferError:
                self._lose("Kafka is away or too slow, and no more can be held")
                return False
            except KafkaException as error:
                self._lose(error.args[0].str())
                return False
            try:
                self._newest.add(event)
            except OSError as error:
                self._warn(f"events are held in memory alone: {error}")
                self._turn_over()  # or what follows half an event could not be read
        return True

    def _produce(self, file: Unsent, event: Event) -> None:
        """Unless the producer has failed. Then the event waits in its file for the next one."""
        kind, key, data = event
        settle = partial(self._settle, file)
        try:
            self._producer.produce(self._kafka.inputs[kind], data, key, on_delivery=settle)
        except KafkaException as error:
            if error.args[0].code() != KafkaError._FATAL:
                raise
            self._broken = True
        file.in_flight += 1

    def _settle(self, file: Unsent, error: KafkaError | None, _: Message) -> None:
        if error is not None and error.code() in _WITH_A_FAILED_PRODUCER:
            self._broken = True
            return
        with self._lock:
            file.in_flight -= 1
        if error is not None:
            self._lose(error.str())

    def _turn_over(self) -> None:
        self._older.append(self._newest)
        self._newest = Unsent.new(self.folder)

    def tend(self) -> None:
        """Call it now and then, from one thread."""
        try:
            self._producer.poll(0)
        except KafkaException:
            self._broken = True
        with self._lock:
            if self._broken and time.monotonic() - self._remade > _REMAKE_INTERVAL:
                _log.warning("the producer failed, and is made anew; see `clickloop check`")
                self._remade = time.monotonic()
                self._let_go()
                self._producer, self._broken = self._connect(), False
            if not self._older or self._newest.size > _FILE_BYTES or self._newest.sent:
                self._turn_over()
            sent = [file for file in self._older if file.sent]
            self._older = [file for file in self._older if file not in sent]
        for file in sent:
            file.close()
        self._resend()
        metrics.WAITING.set(self._waiting())

    def _resend(self) -> None:
        """What other servers have left, as far as there is room for it."""
        if all(map(self._hand_over, self._older[:])):
            for file in Unsent.abandoned(self.folder):
                _log.info("sending %s events that were left unsent", f"{len(file.backlog):,}")
                with self._lock:
                    self._older.append(file)
                if not self._hand_over(file):
                    return

    def _hand_over(self, file: Unsent) -> bool:
        while file.backlog:
            try:
                with self._lock:
                    self._produce(file, file.backlog[0])
            except BufferError:
                return False
            except KafkaException as error:
                self._lose(error.args[0].str())
            file.backlog.popleft()
        return True

    def _waiting(self) -> int:
        return sum(file.in_flight + len(file.backlog) for file in (*self._older, self._newest))

    def _let_go(self) -> None:
        self._turn_over()
        while self._older:
            self._older.pop().close()

    def close(self, patience: float = 10.0) -> int:
        """Returns how many events it leaves in `folder`, for the next server to send."""
        with contextlib.suppress(KafkaException):
            self._producer.flush(patience)
        left = self._waiting()
        self._let_go()
        return left

    def _lose(self, why: str) -> None:
        metrics.UNLOGGED.inc()
        self._warn(f"events could not be logged: {why}")

    def _warn(self, warning: str) -> None:
        if time.monotonic() - self._warned > _WARNING_INTERVAL:
            self._warned = time.monotonic()
            _log.warning("%s", warning)
