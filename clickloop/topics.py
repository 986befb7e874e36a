"""The topics that clickloop writes: their names, and the shape that each must have."""

from typing import Literal, NamedTuple

from clickloop.config import Config
from clickloop.duration import UNITS

MAX_MESSAGE_BYTES = 8 * 2**20
TOMBSTONE_RETENTION = 7 * UNITS["d"]

Stream = Literal[
    "examples", "auctions", "histories", "changelog", "rejects", "models", "verdicts", "adapter"
]


class Shape(NamedTuple):
    partitions: int
    settings: dict[str, str]
    paired: bool = True  # whether each partition goes with the inputs' of the same number


def topic_name(config: Config, stream: Stream) -> str:
    return f"{config.kafka.prefix}-{stream}"


def topic_shapes(config: Config, counts: dict[str, int]) -> dict[str, Shape]:
    """`counts` has the partitions of the topics that exist. The inputs' count is the join's."""
    kafka = config.kafka
    count = counts.get(kafka.impressions) or counts.get(kafka.clicks) or kafka.partitions
    log = {
        "cleanup.policy": "delete",
        "retention.ms": str(kafka.retention),
        "segment.ms": str(max(kafka.retention // 8, 1000)),  # only whole segments are deleted
        "max.message.bytes": str(MAX_MESSAGE_BYTES),
        "message.timestamp.type": "CreateTime",
    }
    table = log | {
        "cleanup.policy": "compact",
        "delete.retention.ms": str(TOMBSTONE_RETENTION),
        "segment.bytes": str(128 * 2**20),
        "max.compaction.lag.ms": str(UNITS["d"]),  # so that a forgotten user does not linger
    }
    expiring = table | {
        "cleanup.policy": "compact,delete",
        "retention.ms": str(kafka.retention + config.join.history_age),
    }
    own: dict[Stream, Shape] = {
        "examples": Shape(count, log),
        "auctions": Shape(count, log),
        "rejects": Shape(count, log),
        "histories": Shape(count, expiring),
        "changelog": Shape(count, table),
        "models": Shape(1, table, paired=False),
        "verdicts": Shape(1, table, paired=False),
    }
    if config.adapter.topics:
        own["adapter"] = Shape(1, table, paired=False)
    inputs = dict.fromkeys((kafka.impressions, kafka.clicks), Shape(count, log))
    return inputs | {topic_name(config, stream): shape for stream, shape in own.items()}
