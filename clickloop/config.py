"""Every setting, with its default. `clickloop.config_file` fills these in from a user's file."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from clickloop.duration import UNITS, Duration
from clickloop.errors import require
from clickloop.kafka_config import AdapterConfig, KafkaConfig
from clickloop.model_config import PRESETS, ModelConfig
from clickloop.source_config import SourceConfig

FeatureKind = Literal["category", "number", "set", "text"]

_TAKEN_NAMES = ("shadow", "request_id", "ad_id", "clicked")  # by `--model` and `--predictions`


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
    canary_requests: int = 5000
    deadline: Duration = Duration(UNITS["h"])
    judge: Literal["stacked", "probit", "trees"] = "stacked"
    promotion: Literal["automatic", "manual"] = "automatic"

    def __post_init__(self) -> None:
        require(
            1 <= self.least_requests <= self.requests,
            "replay.least_requests must be from 1 to replay.requests",
        )
        require(self.canary_requests >= 1, "replay.canary_requests must be at least 1")


@dataclass(frozen=True)
class ServeConfig:
    host: str = "127.0.0.1"
    port: int = 8600
    workers: int = 1
    token: str | None = field(default=None, repr=False)
    open: bool = False
    patience: Duration = Duration(100)
    canary: float = 0.0
    reserve_factors: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        require(1 <= self.port <= 65_535, "serve.port must be from 1 to 65535")
        require(1 <= self.workers <= 256, "serve.workers must be from 1 to 256")
        require(self.token != "", "serve.token is empty: give one, or leave the setting out")
        require(0 <= self.canary <= 0.5, "serve.canary is a share of users, from 0 to 0.5")
        factors = self.reserve_factors
        require(
            1 <= len(factors) <= 32 and all(0 <= factor <= 1000 for factor in factors),
            "serve.reserve_factors must list 1 to 32 numbers, each from 0 to 1000",
        )


@dataclass(frozen=True)
class MetricsConfig:
    host: str = "127.0.0.1"
    port: int = 0

    def __post_init__(self) -> None:
        require(0 <= self.port <= 65_535, "metrics.port must be from 0 to 65535")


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
    serve: ServeConfig = field(default_factory=ServeConfig)
    metrics: MetricsConfig = field(default_factory=MetricsConfig)
    adapter: AdapterConfig = field(default_factory=AdapterConfig)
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
