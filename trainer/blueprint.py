"""All that fixes the shape and meaning of a model's weights."""

from dataclasses import dataclass, replace

from clickloop.config import Config
from clickloop.derived import EDITIONS, NEWEST
from clickloop.features import Fields
from clickloop.model_config import ModelConfig


@dataclass(frozen=True)
class Blueprint:
    fields: Fields
    model: ModelConfig
    contextual: int  # how many of a page's top ads are context for those below
    derived: int | bool = 0  # an edition; manifests of format 2 have true for the first
    key_fields: tuple[int, ...] = ()  # places in `all_fields`, once they have been chosen

    @classmethod
    def of(cls, config: Config, name: str) -> "Blueprint":
        derived = NEWEST if config.features.derived and config.source.time else 0
        fields = Fields.of(config.features)
        return cls(fields, config.model_named(name).in_use(), config.auction.passes - 1, derived)

    @property
    def target_fields(self) -> tuple[str, ...]:
        return self.fields.ad + EDITIONS[self.derived]

    @property
    def all_fields(self) -> tuple[str, ...]:
        return self.fields.context + self.target_fields

    def continues(self, other: "Blueprint") -> bool:
        """Whether the two are one line of versions, whose weights all mean the same."""
        return replace(other, key_fields=self.key_fields, contextual=self.contextual) == self
