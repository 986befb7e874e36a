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
    context: dict[str, FeatureKind] = field(default_factory=dict)  # name = kind
    ad: dict[str, FeatureKind] = field(default_factory=dict)  # likewise
    derived: bool = True  # counters and recency, for logs with times

    def __post_init__(self) -> None:
        for name in ("user_id", "ad_id", "slot"):
            require(
                name not in self.context and name not in self.ad,
                f"{name} is always a feature: leave it out of [features]",
            )


@dataclass(frozen=True)
class JoinConfig:
    window: Duration = Duration(10 * UNITS["m"])  # how long a page waits for its clicks
    grace: Duration = Duration(5 * UNITS["s"])  # disorder that changes nothing
    history: int = 5  # ads in each of a user's two lists, up to 100
    history_age: Duration = Duration(3 * UNITS["d"])
    quiet: Duration = Duration(2 * UNITS["s"])  # until a silent topic stops holding time back
    outage: Duration = Duration(2 * UNITS["h"])  # how long time is held for a failed topic
    exclude: tuple[str | int, ...] = ()  # user ids to drop, such as bots

    def __post_init__(self) -> None:
        require(0 <= self.history <= 100, "join.history must be from 0 to 100")


@dataclass(frozen=True)
class AuctionConfig:
    mainline_slots: int = 3
    sidebar_slots: int = 1
    squash: float = 1.0
    reserve: float = 0.0  # on the rank score
    mainline_reserve: float = 0.0
    passes: int = 2  # for a model that reads the ads above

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
    device: Literal["auto", "cpu", "cuda"] = "auto"  # or "cpu" or "cuda"
    threads: int = 1  # of the trainer, and of replay
    batch: int = 256
    dense_rate: float = 0.005
    embedding_rate: float = 0.07
    codebook_rate: float = 0.03
    memory: int = 5000  # updates that Adagrad's sums remember
    negatives: float = 1.0  # the share of non-clicks that is learned
    click_rate_change: float = 4.0  # by this factor, learning stops; 0: never
    seed: int = 0
    publish_examples: int = 50_000  # between versions; a fifth of all learned, once that is more
    publish_interval: Duration = Duration(5 * UNITS["m"])  # or this long, if anything is new
    keep: int = 5  # newest versions whose weights are kept
    keep_days: int = 7  # and the first version of each of these days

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
    requests: int = 20_000  # unseen requests to judge a version on
    least_requests: int = 1000  # enough after the deadline, or at the end of a feed
    canary_requests: int = 5000  # that a canary serves before it is judged
    deadline: Duration = Duration(UNITS["h"])
    judge: Literal["stacked", "probit", "trees"] = "stacked"  # or "probit" or "trees"
    promotion: Literal["automatic", "manual"] = "automatic"  # or "manual"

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
    workers: int = 1  # processes
    token: str | None = field(default=None, repr=False)  # asked of every path but /ready
    open: bool = False  # whether to listen beyond loopback with no token
    patience: Duration = Duration(100)  # the expected wait past which a request gets 503
    canary: float = 0.0  # the share of users who get a version that is in doubt
    reserve_factors: tuple[float, ...] = (1.0,)  # one is drawn for each request

    def __post_init__(self) -> None:
        require(1 <= self.port <= 65_535, "serve.port must be from 1 to 65535")
        require(1 <= self.workers <= 256, "serve.workers must be from 1 to 256")
        require(
            self.token is None or bool(re.fullmatch(r"[!-~]+", self.token)),
            "serve.token must be ASCII with no space or line break, and not empty",
        )
        require(0 <= self.canary <= 0.5, "serve.canary is a share of users, from 0 to 0.5")
        factors = self.reserve_factors
        require(
            1 <= len(factors) <= 32 and all(0 <= factor <= 1000 for factor in factors),
            "serve.reserve_factors must list 1 to 32 numbers, each from 0 to 1000",
        )


@dataclass(frozen=True)
class MetricsConfig:
    host: str = "127.0.0.1"
    port: int = 0  # 0: any free port. `run` uses this one and the next few

    def __post_init__(self) -> None:
        require(0 <= self.port <= 65_535, "metrics.port must be from 0 to 65535")


@dataclass(frozen=True)
class Config:
    home: Path = Path(".clickloop")  # everything that is written goes here
    registry: str | None = None  # a folder, or as in "s3://bucket/x"; unset: registry/ under home
    kafka: KafkaConfig = field(default_factory=KafkaConfig)  # see kafka.md
    features: FeaturesConfig = field(default_factory=FeaturesConfig)  # beside the ids and the slot
    join: JoinConfig = field(default_factory=JoinConfig)
    auction: AuctionConfig = field(default_factory=AuctionConfig)
    model: ModelConfig = field(default_factory=ModelConfig)  # for all; [models.NAME] is for one
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    train: TrainConfig = field(default_factory=TrainConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
    serve: ServeConfig = field(default_factory=ServeConfig)
    metrics: MetricsConfig = field(default_factory=MetricsConfig)
    adapter: AdapterConfig = field(default_factory=AdapterConfig)  # see kafka.md
    source: SourceConfig = field(default_factory=SourceConfig)  # see files.md

    def __post_init__(self) -> None:
        require(
            len(self.serve.reserve_factors) == 1
            or bool(self.auction.reserve + self.auction.mainline_reserve),
            "serve.reserve_factors multiplies the reserves, which are 0: set auction.reserve",
        )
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
