"""All that fixes the shape and meaning of a model's weights."""

from dataclasses import dataclass

from clickloop.config import Config, ModelConfig
from clickloop.features import Fields


@dataclass(frozen=True)
class Blueprint:
    fields: Fields
    sizes: ModelConfig
    contextual: int  # how many of a page's top ads are context for those below

    @classmethod
    def of(cls, config: Config) -> "Blueprint":
        return cls(Fields.of(config.features), config.model, config.auction.passes - 1)
