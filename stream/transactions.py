"""Writes checkpoints to Kafka, one transaction at a time."""

import logging
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from clickloop.duration import wall_time
from clickloop.kafka import TIMEOUT, Kafka, Stream
from stream.partition import Checkpoint

OUTPUTS: tuple[Stream, ...] = ("examples", "auctions", "rejects", "histories", "changelog")

_PATIENCE = 1.0  # seconds for a committed transaction's markers to be written

_log = logging.getLogger("clickloop")


def transactional_producer(
    kafka: Kafka, transactional_id: str, quiet: bool = False, compression: str = "lz4"
) -> Producer:
    """Aborts whatever an earlier producer with this id left open, and fences that producer."""
    producer = kafka.producer(
        {
            "transactional.id": transactional_id,
            "compression.type": compression,
            "transaction.timeout.ms": 30_000,
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": 2**31 - 1,
            "delivery.report.only.error": True,
            "linger.ms": 500,  # fewer, fuller requests; a commit does not wait for it
            "retry.backoff.ms": 10,
            "logger": None,  # called while a fatal error is being raised, these two would crash
            "error_cb": None,
            "log.queue": quiet,  # a queue that nothing reads, in place of standard error
            "metadata.recovery.strategy": "none",  # it drops brokers: see `Writer._add_offsets`
        }
    )
    producer.init_transactions(TIMEOUT)
    return producer


class Writer:
    def __init__(self, kafka: Kafka, transactional_id: str) -> None:
        self.id = transactional_id
        self._kafka = kafka
        self._open = False
        self._written: set[tuple[str, int]] = set()
        # All but the histories is compressed already, and a second pass costs as much as the first.
        self._producer = transactional_producer(kafka, transactional_id, compression="none")

    def write(self, number: int, checkpoint: Checkpoint) -> None:
        """Adds a partition's checkpoint to the open transaction, or to a new one."""
        # A page has one timestamp in `examples` and `auctions`, by which replay finds it.
        produce, stamp = self._producer.produce, wall_time()
        for stream in OUTPUTS:
            topic, writes = self._kafka.topic(stream), getattr(checkpoint, stream)
            if writes:
                if not self._open:
                    self._producer.begin_transaction()
                    self._open = True
                self._written.add((topic, number))
            for key, value in writes:
                produce(topic, value, key, number, None, None, stamp)
        checkpoint.examples, checkpoint.auctions = [], []  # the client has its own copies

    def commit(self, positions: list[TopicPartition], member: Any) -> dict[tuple[str, int], int]:
        """Returns where each partition that was written to ends."""
        producer, written, self._written = self._producer, list(self._written), set()
        if producer.flush(TIMEOUT):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the brokers took no records"))
        ends = self._kafka.ends(written)  # while the transaction is open, no next owner can write
        self._add_offsets(positions, member)
        producer.commit_transaction(TIMEOUT)
        self._open = False
        return ends

    def _add_offsets(self, positions: list[TopicPartition], member: Any) -> None:
        """On a thread that can be left behind: once librdkafka has dropped the broker that was the
        group's coordinator, this call may ignore its timeout and never return (librdkafka #5511).
        """
        done: Future[None] = Future()

        def add() -> None:
            try:
                self._producer.send_offsets_to_transaction(positions, member, TIMEOUT)
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        threading.Thread(target=add, daemon=True).start()
        try:
            done.result(TIMEOUT)
        except TimeoutError:
            silence = KafkaError(KafkaError._TIMED_OUT, "the group's coordinator did not answer")
            raise KafkaException(silence) from None

    def abort(self) -> None:
        """Takes back whatever has been written since the last commit."""
        if self._open:
            self._producer.abort_transaction(2)
            self._open, self._written = False, set()

    def evict(self, numbers: Iterable[int]) -> None:
        """Aborts the transactions that these partitions' last owners left open.

        Kafka would do so too, but only after their timeout. Each owner leaves its id with the
        group's offsets.
        """
        kafka = self._kafka
        places = [(kafka.topic(stream), number) for stream in OUTPUTS for number in numbers]
        ends, deadline = kafka.ends(places), time.monotonic() + _PATIENCE
        while True:
            stable = kafka.ends(places, committed=True)
            stuck = {place[1] for place in places if stable[place] < ends[place]}
            if not stuck or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        offsets = kafka.joined_offsets() if stuck else []
        for owner in {offset.metadata for offset in offsets if offset.partition in stuck}:
            if owner and owner != self.id and owner.startswith(kafka.join_group):
                _log.warning("aborting the transaction that %s left open", owner)
                Writer(kafka, owner)
