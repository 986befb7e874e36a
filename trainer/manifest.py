"""What is recorded about a version, beside its weights."""

from collections.abc import Buffer, Mapping, Sequence
from typing import Literal

import msgspec

from clickloop.features import Fields
from trainer.accuracy import Accuracy
from trainer.blueprint import Blueprint
from trainer.guard import ClickRate

COUNTERS, SAMPLE = "ad-counters.safetensors", "sample.msgpack"

Files = Mapping[str, Sequence[Buffer]]
"""A version's files by name, each in parts that need never be copied together."""

PageKey = tuple[int, str]
"""A page's time and request id: the order in which pages leave the join."""


class Cursor(msgspec.Struct):
    """How far one partition of the examples has been learned."""

    offset: int  # where to read on: a record there may begin with pages already learned
    sequence: int  # of the last page learned
    timestamp: int  # of its Kafka record


class Position(msgspec.Struct):
    """Exactly which examples a version has learned. The trainer resumes from here."""

    source: str = ""  # the topic's id, or the files' fingerprint
    cursors: dict[int, Cursor] = {}
    last: PageKey = (0, "")  # the newest page learned from any source
    floor: PageKey = (0, "")  # the newest learned from earlier sources: pages up to it are skipped

    @property
    def pages(self) -> int:
        """How many of this source's pages have been read."""
        return sum(cursor.sequence for cursor in self.cursors.values())


def topic_source(topic_id: str) -> str:
    return f"topic {topic_id}"


class Point(msgspec.Struct):
    """Each model's accuracy since the last point, on examples scored before they were learned."""

    examples: int  # learned in all
    time: int
    accuracy: dict[str, Accuracy]


class Manifest(msgspec.Struct):
    format: Literal[2, 3]
    version: int
    parent: int | None
    published: int  # wall-clock milliseconds
    blueprints: dict[str, Blueprint]  # by the models' names
    position: Position
    examples: int  # learned in all
    accuracy: dict[str, Accuracy]  # since the parent
    curve: list[Point]  # since the parent
    click_rate: ClickRate
    key_fields: dict[str, tuple[int, ...]]  # just chosen, for the versions to come
    rewinds: int  # how many rollbacks had been obeyed
    checksums: dict[str, str] = {}  # of each file

    @property
    def fields(self) -> Fields:
        return next(iter(self.blueprints.values())).fields

    def names(self) -> list[str]:
        """Of its models, as in "dstn/42"."""
        return [f"{model}/{self.version}" for model in self.blueprints]


def weights_file(model: str) -> str:
    return f"{model}.safetensors"


def split_name(name: str) -> tuple[str, int]:
    model, _, version = name.partition("/")
    return model, int(version)
