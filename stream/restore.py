"""Brings local stores up to date with Kafka, and rebuilds partitions from them."""

import contextlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import msgspec

from clickloop.config import Config
from clickloop.kafka import Kafka, Stream
from clickloop.reader import read_to_end
from clickloop.records import Write, unreadable
from clickloop.store import Store
from stream.intake import Intake
from stream.partition import Partition

_CACHED_USERS = 150_000  # over all of a worker's partitions
_HELD_BYTES = 2**27  # of the changelog, likewise
_BATCH_BYTES = 2**23
_STORED: tuple[Stream, ...] = ("changelog", "histories")


class Restored(NamedTuple):
    partition: Partition
    stores: dict[Stream, Store]


def restore(
    config: Config, kafka: Kafka, intake: Intake, folder: Path, numbers: list[int]
) -> dict[int, Restored]:
    stores: dict[int, dict[Stream, Store]] = {number: {} for number in numbers}
    topic_ids = [kafka.topic_id(topic) for topic in kafka.inputs]
    users = _CACHED_USERS // len(numbers)
    with contextlib.ExitStack() as on_failure:
        for stream in _STORED:
            topic = kafka.topic(stream)
            topic_id, ends = kafka.topic_id(topic), kafka.ends([(topic, n) for n in numbers])
            for n in numbers:
                path, large = folder / f"{stream}-{n}", stream == "changelog"
                held = _HELD_BYTES // len(numbers) if large else users
                stores[n][stream] = store = Store(path, large, held)
                on_failure.callback(store.close)
                store.follow(topic_id, [ends[topic, n]])
            _catch_up(kafka, topic, {n: stores[n][stream] for n in numbers})
        restored = {}
        for n, own in stores.items():
            try:
                partition = Partition(
                    config.join, intake, own["changelog"], own["histories"], users
                )
            except msgspec.DecodeError as error:
                raise unreadable(f"{kafka.topic('changelog')}[{n}]", error) from None
            progress = partition.progress
            for kind, topic_id in enumerate(topic_ids):
                if progress.topic_ids[kind] != topic_id:  # the input has been made anew
                    progress.topic_ids[kind], progress.positions[kind] = topic_id, 0
            restored[n] = Restored(partition, own)
        on_failure.pop_all()
    return restored


def _catch_up(kafka: Kafka, topic: str, stores: dict[int, Store]) -> None:
    positions = {number: store.positions[0] for number, store in stores.items()}
    pending: dict[int, list[Write]] = defaultdict(list)
    size = 0
    for message in read_to_end(kafka, topic, dict(positions)):
        number, offset = message.partition(), message.offset()
        assert number is not None and offset is not None
        pending[number].append((message.key() or b"", message.value()))
        positions[number] = offset + 1
        size += 100 + len(message)
        if size > _BATCH_BYTES:
            for n in list(pending):
                stores[n].write(pending.pop(n), [positions[n]])
            size = 0
    for number, store in stores.items():
        store.write(pending[number], [positions[number]])
        store.flush()
