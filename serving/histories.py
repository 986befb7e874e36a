"""Follows the `histories` topic into a local store, so that no request waits on Kafka."""

import contextlib
import logging
import threading
import time
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from clickloop.config import Config
from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka
from clickloop.reader import end_offset
from clickloop.records import Write
from clickloop.store import Store, StoreFailed, claim_folder
from serving import metrics

_BATCH = 200  # records: requests wait while Python works through them
_CHECK = 2.0  # seconds between two looks at where the topic ends
_SILENCE = 5.0  # seconds without Kafka, after which what is stored will do

_log = logging.getLogger("clickloop")


class Histories:
    """Call it with a user's id, from any thread."""

    def __init__(self, config: Config | None = None) -> None:
        self._config = config or load_config()
        folder, self._claim = claim_folder(self._config.home / "state", "server")
        try:
            self._store = Store(folder / "histories")
        except StoreFailed as error:
            raise ClickloopError(f"cannot keep local state in {error}") from None
        self._lock = threading.Lock()  # the store can be emptied and opened anew
        self._stop = threading.Event()
        self._heard = time.monotonic()
        self._caught_up = False
        self._thread = threading.Thread(target=self._run, name="histories", daemon=True)
        self._thread.start()

    def __call__(self, user_id: str) -> bytes | None:
        with self._lock, contextlib.suppress(StoreFailed):
            return self._store.get(user_id.encode())
        return None

    @property
    def ready(self) -> bool:
        """Whether it has once caught up, or Kafka is away and nothing better can be had."""
        return self._caught_up or time.monotonic() - self._heard > _SILENCE

    def __enter__(self) -> Self:
        while not self.ready:
            time.sleep(0.02)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop.set()
        self._thread.join(1)  # it may be waiting for a broker
        with self._lock:
            self._store.close()
        self._claim.release()

    def _run(self) -> None:
        told = -1.0
        while not self._stop.is_set():
            try:
                self._follow(Kafka(self._config))
            except (KafkaException, ClickloopError, StoreFailed) as error:
                if told != self._heard:
                    told = self._heard
                    cause = error.args[0].str() if isinstance(error, KafkaException) else error
                    _log.warning("histories stay as they are for now: %s", cause)
                self._stop.wait(1)

    def _follow(self, kafka: Kafka) -> None:
        """Returns if the topic has been made anew."""
        topic, store = kafka.topic("histories"), self._store
        places = [(topic, number) for number in range(kafka.ensure_topics())]
        topic_id, ends = kafka.topic_id(topic), kafka.ends(places)
        with self._lock:
            if self._stop.is_set():
                return
            store.follow(topic_id, [ends[place] for place in places])
        positions, checked = list(store.positions), 0.0
        self._caught_up &= any(positions)
        with contextlib.closing(kafka.consumer()) as consumer:
            consumer.assign(
                [TopicPartition(topic, n, at or OFFSET_BEGINNING) for n, at in enumerate(positions)]
            )
            while not self._stop.is_set():
                if time.monotonic() - checked > _CHECK:
                    ends = kafka.ends(places, timeout=_CHECK, committed=True)
                    if kafka.topic_id(topic) != topic_id:
                        return
                    checked = self._heard = time.monotonic()
                    metrics.KAFKA_SEEN.set_to_current_time()
                    self._write([], positions)  # a quiet copy is still a recent one
                if writes := _read(consumer, positions):
                    self._write(writes, positions)
                lag = sum(max(0, ends[place] - positions[place[1]]) for place in places)
                self._caught_up |= not lag
                metrics.HISTORY_LAG.set(lag)

    def _write(self, writes: list[Write], positions: list[int]) -> None:
        with self._lock:
            self._store.write(writes, list(positions))


def _read(consumer: Consumer, positions: list[int]) -> list[Write]:
    """Moves the positions on."""
    writes: list[Write] = []
    for message in consumer.consume(_BATCH, 0.05):
        number, offset = message.partition(), message.offset()
        if not message.error():
            assert number is not None and offset is not None
            writes.append((message.key() or b"", message.value()))
            positions[number] = offset + 1
        elif (end := end_offset(message)) is not None and number is not None:
            positions[number] = end
    return writes
