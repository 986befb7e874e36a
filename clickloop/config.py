"""Every setting, with its default. `clickloop.config_file` fills these in from a user's file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NewType

from clickloop.errors import ClickloopError

Duration = NewType("Duration", int)
"""Milliseconds. Users write "500ms", "5s", "10m", "2h" or "3d"."""

UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}

FeatureKind = Literal["category", "number", "set", "text"]
ModelName = Literal["dstn", "memonet"]
Encoding = Literal["msgpack", "json"]


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise ClickloopError(message)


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
        _require(self.partitions >= 1, "kafka.partitions must be at least 1")
        _require(self.impressions != self.clicks, "kafka.impressions and kafka.clicks must differ")


@dataclass(frozen=True)
class FeaturesConfig:
    context: dict[str, FeatureKind] = field(default_factory=dict)
    ad: dict[str, FeatureKind] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("user_id", "ad_id", "slot"):
            _require(
                name not in self.context and name not in self.ad,
                f"{name} is always a feature: leave it out of [features]",
            )


@dataclass(frozen=True)
class JoinConfig:
    window: Duration = Duration(10 * UNITS["m"])
    grace: Duration = Duration(5 * UNITS["s"])
    history: int = 5
    history_age: Duration = Duration(3 * UNITS["d"])
    quiet: Duration = Duration(2 * UNITS["s"])
    outage: Duration = Duration(2 * UNITS["h"])
    exclude: tuple[str | int, ...] = ()

    def __post_init__(self) -> None:
        _require(0 <= self.history <= 100, "join.history must be from 0 to 100")


@dataclass(frozen=True)
class AuctionConfig:
    mainline_slots: int = 3
    sidebar_slots: int = 1
    squash: float = 1.0
    reserve: float = 0.0
    mainline_reserve: float = 0.0
    passes: int = 2

    def __post_init__(self) -> None:
        for name in ("mainline_slots", "sidebar_slots", "squash", "reserve", "mainline_reserve"):
            _require(getattr(self, name) >= 0, f"auction.{name} must not be negative")
        _require(1 <= self.slots <= 256, "the auction must have from 1 to 256 slots")
        _require(self.passes >= 1, "auction.passes must be at least 1")

    @property
    def slots(self) -> int:
        return self.mainline_slots + self.sidebar_slots


@dataclass(frozen=True)
class ModelConfig:
    embedding: int = 10
    rows: int = 2**21
    layers: tuple[int, ...] = (256, 128)
    attention: int = 128
    codewords: int = 2**20
    hashes: int = 2

    def __post_init__(self) -> None:
        for name in ("embedding", "rows", "attention", "codewords", "hashes"):
            _require(1 <= getattr(self, name) < 2**31, f"model.{name} must be from 1 to 2^31 - 1")
        _require(all(width >= 1 for width in self.layers), "model.layers must each be at least 1")


@dataclass(frozen=True)
class TrainConfig:
    models: tuple[ModelName, ...] = ("dstn", "memonet")
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int = 1
    batch: int = 256
    dense_rate: float = 0.005
    embedding_rate: float = 0.1
    codebook_rate: float = 0.02
    seed: int = 0
    publish_examples: int = 50_000
    publish_interval: Duration = Duration(5 * UNITS["m"])
    keep: int = 5

    def __post_init__(self) -> None:
        _require(
            0 < len(self.models) == len(set(self.models)),
            "train.models must name at least one model, each once",
        )
        rates = ("dense_rate", "embedding_rate", "codebook_rate")
        for name in ("threads", "batch", "publish_examples", "keep", *rates):
            _require(getattr(self, name) > 0, f"train.{name} must be above 0")


@dataclass(frozen=True)
class ReplayConfig:
    requests: int = 20_000
    least_requests: int = 1000
    deadline: Duration = Duration(UNITS["h"])

    def __post_init__(self) -> None:
        _require(
            1 <= self.least_requests <= self.requests,
            "replay.least_requests must be from 1 to replay.requests",
        )


@dataclass(frozen=True)
class MetricsConfig:
    host: str = "127.0.0.1"
    port: int = 0

    def __post_init__(self) -> None:
        _require(0 <= self.port <= 65_535, "metrics.port must be from 0 to 65535")


@dataclass(frozen=True)
class ClickSourceConfig:
    """Where click files differ from impression files."""

    request_id: str | None = None
    user_id: str | None = None
    time: str | None = None
    ad_id: str | None = None
    columns: tuple[str, ...] | None = None


@dataclass(frozen=True)
class SourceConfig:
    """The users' column, or dotted path, for each key of the events. "" means there is none."""

    request_id: str = "request_id"
    user_id: str = "user_id"
    time: str = "time"
    ads: str = "ads"
    candidates: str = "candidates"
    ad_id: str = "ad_id"
    clicked: str = "clicked"
    slot: str = "slot"
    bid: str = "bid"
    price: str = "price"
    floor: str = "floor"
    pctr: str = "pctr"
    shadow_pctr: str = "shadow_pctr"
    campaign: str = "campaign"
    budget: str = "budget"
    propensity: str = "propensity"
    context: dict[str, str] = field(default_factory=dict)
    ad: dict[str, str] = field(default_factory=dict)
    clicks: ClickSourceConfig = field(default_factory=ClickSourceConfig)
    time_format: str | None = None
    delimiter: str | None = None
    columns: tuple[str, ...] | None = None
    encoding: str = "utf-8-sig"
    null: tuple[str, ...] = ("", "null", "NULL", "\\N")
    list_separator: str = ","

    def __post_init__(self) -> None:
        _require(
            self.delimiter is None or len(self.delimiter) == 1,
            "source.delimiter must be one character",
        )
        _require(self.list_separator != "", "source.list_separator must not be empty")


@dataclass(frozen=True)
class Config:
    home: Path = Path(".clickloop")
    registry: str | None = None
    kafka: KafkaConfig = field(default_factory=KafkaConfig)
    features: FeaturesConfig = field(default_factory=FeaturesConfig)
    join: JoinConfig = field(default_factory=JoinConfig)
    auction: AuctionConfig = field(default_factory=AuctionConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
    metrics: MetricsConfig = field(default_factory=MetricsConfig)
    source: SourceConfig = field(default_factory=SourceConfig)

    def __post_init__(self) -> None:
        for side in ("context", "ad"):
            for name in getattr(self.source, side):
                _require(
                    name in getattr(self.features, side),
                    f"source.{side}.{name} maps a feature that features.{side} does not list",
                )
