"""What the adapter asks of Kafka before it reads: its state, and what the topics now look like."""

import logging

from confluent_kafka.admin import OffsetSpec

from clickloop.config import Config
from clickloop.errors import require
from clickloop.kafka import Kafka
from clickloop.reader import read_to_end
from clickloop.topics import topic_shapes
from stream.adapter.lanes import Lane
from stream.adapter.reshaper import PROGRESS, Progress, read_progress
from stream.adapter.sample import mapping_fault

_log = logging.getLogger("clickloop")


def source_fault(config: Config, topic: str, counts: dict[str, int]) -> str | None:
    if topic in topic_shapes(config, counts):
        return (
            "clickloop would write to it too: give kafka.impressions and kafka.clicks names of "
            "their own"
        )
    if topic not in counts:
        return "it is missing, or hidden by ACLs: check its name in [adapter]"
    return None


def check_sources(config: Config, kafka: Kafka) -> None:
    require(
        bool(config.adapter.topics),
        "feed --topics has nothing to read: name the topics in adapter.impressions and "
        "adapter.clicks",
    )
    counts = kafka.partition_counts()
    for topic in config.adapter.topics:
        fault = source_fault(config, topic, counts)
        require(not fault, f"topic {topic}: {fault}")


def read_state(kafka: Kafka, only_progress: bool = False) -> tuple[dict[bytes, bytes], Progress]:
    stored: dict[bytes, bytes] = {}
    for message in read_to_end(kafka, kafka.topic("adapter"), {0: 0}):
        key, value = message.key() or b"", message.value()
        if value is None:
            stored.pop(key, None)
        elif key == PROGRESS or not only_progress:
            stored[key] = value
    return stored, read_progress(stored)


def present_lanes(config: Config, kafka: Kafka, progress: Progress | None = None) -> list[Lane]:
    """Given the progress so far, it refuses a topic that is new to it and does not fit."""
    topics, lanes = config.adapter.topics, []
    for kind, topic in enumerate(topics):
        description = kafka.describe_topic(topic).result()
        topic_id = str(description.topic_id)
        if progress and not any(ln.seen and ln.topic_id == topic_id for ln in progress.lanes):
            fault = mapping_fault(config, kafka, kind)
            require(not fault, f"topic {topic}: {fault}")
        lanes += [Lane(kind, topic_id, number) for number in range(len(description.partitions))]
    return lanes


def skip_deleted(kafka: Kafka, lanes: dict[tuple[str, int], Lane]) -> int:
    """Moves each lane to an offset that exists. Returns how many were deleted unread."""
    starts = kafka.offsets(dict.fromkeys(lanes, OffsetSpec.earliest()))
    ends, lost = kafka.ends(list(lanes)), 0
    for place, lane in lanes.items():
        if 0 < lane.position < starts[place]:
            lost += (gone := starts[place] - lane.position)
            _log.warning("Kafka deleted %d records of %s[%d] before they were read", gone, *place)
        lane.position = min(max(lane.position, starts[place]), ends[place])
    return lost
