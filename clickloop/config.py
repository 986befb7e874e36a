"""Every setting, with its default. `clickloop.config_file` fills these in from a user's file."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NewType

from clickloop.errors import require
from clickloop.model_config import PRESETS, ModelConfig

Duration = NewType("Duration", int)
"""Milliseconds. Users write "500ms", "5s", "10m", "2h" or "3d"."""

UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}

FeatureKind = Literal["category", "number", "set", "text"]
Encoding = Literal["msgpack", "json"]

_TAKEN_NAMES = ("shadow", "request_id", "ad_id", "clicked")  # by `--model` and `--predictions`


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
class FeaturesConfig:
    context: dict[str, FeatureKind] = field(default_factory=dict)
    ad: dict[str, FeatureKind] = field(default_factory=dict)
    derived: bool = True

    def __post_init__(self) -> None:
        for name in ("user_id", "ad_id", "slot"):
            require(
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
        require(0 <= self.history <= 100, "join.history must be from 0 to 100")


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
            require(0 <= getattr(self, name) < 1e30, f"auction.{name} must not be negative")
        require(1 <= self.slots <= 256, "the auction must have from 1 to 256 slots")
        require(self.passes >= 1, "auction.passes must be at least 1")

    @property
    def slots(self) -> int:
        return self.mainline_slots + self.sidebar_slots


@dataclass(frozen=True)
class TrainConfig:
    models: tuple[str, ...] = ("dstn", "memonet")
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int = 1
    batch: int = 256
    dense_rate: float = 0.005
    embedding_rate: float = 0.07
    codebook_rate: float = 0.03
    memory: int = 5000
    negatives: float = 1.0
    click_rate_change: float = 4.0
    seed: int = 0
    publish_examples: int = 50_000
    publish_interval: Duration = Duration(5 * UNITS["m"])
    keep: int = 5
    keep_days: int = 7

    def __post_init__(self) -> None:
        require(
            0 < len(self.models) == len(set(self.models)),
            "train.models must name at least one model, each once",
        )
        rates = ("dense_rate", "embedding_rate", "codebook_rate")
        for name in ("threads", "batch", "publish_examples", "keep", *rates):
            require(0 < getattr(self, name) < 1e30, f"train.{name} must be above 0")
        for name in self.models:
            require(
                bool(re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name)) and name not in _TAKEN_NAMES,
                f"train.models: {name!r} cannot name a model; use a-z, 0-9 and _",
            )
        require(self.memory >= 10, "train.memory must be at least 10")
        require(0 < self.negatives <= 1, "train.negatives must be above 0, and at most 1")
        require(
            self.click_rate_change == 0 or self.click_rate_change >= 2,
            "train.click_rate_change must be at least 2, or 0 for no limit",
        )
        require(self.keep_days >= 0, "train.keep_days must not be negative")


@dataclass(frozen=True)
class ReplayConfig:
    requests: int = 20_000
    least_requests: int = 1000
    deadline: Duration = Duration(UNITS["h"])
    judge: Literal["stacked", "probit", "trees"] = "stacked"
    promotion: Literal["automatic", "manual"] = "automatic"

    def __post_init__(self) -> None:
        require(
            1 <= self.least_requests <= self.requests,
            "replay.least_requests must be from 1 to replay.requests",
        )


@dataclass(frozen=True)
class MetricsConfig:
    host: str = "127.0.0.1"
    port: int = 0

    def __post_init__(self) -> None:
        require(0 <= self.port <= 65_535, "metrics.port must be from 0 to 65535")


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
        require(
            self.delimiter is None or len(self.delimiter) == 1,
            "source.delimiter must be one character",
        )
        require(self.list_separator != "", "source.list_separator must not be empty")


@dataclass(frozen=True)
class Config:
    home: Path = Path(".clickloop")
    registry: str | None = None
    kafka: KafkaConfig = field(default_factory=KafkaConfig)
    features: FeaturesConfig = field(default_factory=FeaturesConfig)
    join: JoinConfig = field(default_factory=JoinConfig)
    auction: AuctionConfig = field(default_factory=AuctionConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    train: TrainConfig = field(default_factory=TrainConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
    metrics: MetricsConfig = field(default_factory=MetricsConfig)
    source: SourceConfig = field(default_factory=SourceConfig)

    def __post_init__(self) -> None:
        for side in ("context", "ad"):
            for name in getattr(self.source, side):
                require(
                    name in getattr(self.features, side),
                    f"source.{side}.{name} maps a feature that features.{side} does not list",
                )
        for name in (*self.train.models, *self.models):
            self.model_named(name)

    def model_named(self, name: str) -> ModelConfig:
        """`[model]`, under the preset or backbone of that name, under `[models.NAME]`."""
        own = dict(self.models.get(name, {}))
        preset = own.pop("preset", name)
        return replace(self.model, **PRESETS.get(preset, {"backbone": preset}) | own)
