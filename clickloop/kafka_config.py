"""`[kafka]` and `[adapter]`: the cluster, and the names and shapes of its topics."""

import re
from dataclasses import dataclass, field
from typing import Literal

from clickloop.duration import UNITS, Duration
from clickloop.errors import require

Encoding = Literal["msgpack", "json"]

# One value for every client would lose records, repeat them, or have services fence each other.
_OWN_SETTINGS = (
    "group.id",
    "transactional.id",
    "isolation.level",
    "enable.auto.commit",
    "enable.partition.eof",
    "auto.offset.reset",
)


@dataclass(frozen=True)
class KafkaConfig:
    brokers: str | None = None  # as in "kafka:9092"; unset: the local Kafka
    impressions: str = "impressions"
    clicks: str = "clicks"
    prefix: str = "clickloop"  # of every other topic, group and transactional id
    format: Encoding = "msgpack"  # or "json"
    partitions: int = 4  # of new topics, unless the input topics exist
    retention: Duration = Duration(7 * UNITS["d"])  # of new topics
    create_topics: bool = True
    oauth: str | None = None  # a function that gives tokens, as in "tokens.py:fetch"
    client: dict[str, str | int | float | bool] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        require(self.partitions >= 1, "kafka.partitions must be at least 1")
        require(self.impressions != self.clicks, "kafka.impressions and kafka.clicks must differ")
        require(
            "@" not in (self.brokers or ""),
            "kafka.brokers takes HOST:PORT only: put sasl.username and sasl.password in "
            "kafka.client",
        )
        require(
            self.oauth is None or bool(re.fullmatch(r"(.+\.py|[\w.]+):[A-Za-z_]\w*", self.oauth)),
            'kafka.oauth names a function, as in "tokens.py:fetch" or "package.module:fetch"',
        )
        for key in _OWN_SETTINGS:
            require(key not in self.client, f"kafka.client: leave out {key}, which clickloop sets")


@dataclass(frozen=True)
class AdapterConfig:
    """Another team's topics, which `clickloop feed --topics` reshapes by `[source]`."""

    impressions: str | None = None
    clicks: str | None = None
    gather: Duration = Duration(10 * UNITS["s"])  # the most between the records of one page

    def __post_init__(self) -> None:
        if self.clicks:
            require(bool(self.impressions), "adapter.clicks needs adapter.impressions too")
            require(
                self.impressions != self.clicks,
                "adapter.impressions and adapter.clicks must differ",
            )

    @property
    def topics(self) -> tuple[str, ...]:
        """That of the pages and, unless they carry their labels, that of the clicks."""
        return tuple(topic for topic in (self.impressions, self.clicks) if topic)
