"""`[kafka]`: the cluster, and the names and shapes of its topics."""

from dataclasses import dataclass, field
from typing import Literal

from clickloop.duration import UNITS, Duration
from clickloop.errors import require

Encoding = Literal["msgpack", "json"]


@dataclass(frozen=True)
class KafkaConfig:
    brokers: str | None = None
    impressions: str = "impressions"
    clicks: str = "clicks"
    prefix: str = "clickloop"
    format: Encoding = "msgpack"
    partitions: int = 4
    retention: Duration = Duration(7 * UNITS["d"])
    client: dict[str, str | int | float | bool] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        require(self.partitions >= 1, "kafka.partitions must be at least 1")
        require(self.impressions != self.clicks, "kafka.impressions and kafka.clicks must differ")


@dataclass(frozen=True)
class AdapterConfig:
    """Another team's topics, which `clickloop feed --topics` reshapes by `[source]`."""

    impressions: str | None = None
    clicks: str | None = None
