"""One counterfactual: what is changed about the auction, the bids, the floors or the budgets."""

import difflib
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from clickloop.config import AuctionConfig
from clickloop.errors import ClickloopError, require

MOST_SETTINGS = 10_000
_AUCTION = {item.name: item.type for item in fields(AuctionConfig)}
_AMOUNTS = ("bid", "floor", "budget")


class Value(NamedTuple):
    """A number or, if it is `relative`, a change: 0.1 for "+10%"."""

    number: float
    relative: bool = False

    @classmethod
    def parse(cls, key: str, text: str) -> "Value":
        text = text.strip()
        relative = bool(re.fullmatch(r"[-+].*%|0%", text))
        try:
            number = float(text[:-1]) / 100 if relative else float(text)
        except ValueError:
            number = math.nan
        require(
            -relative <= number < 1e15,
            f"{key}={text}: give a number from 0 up, or a change such as +10% or -5%",
        )
        return cls(number, relative)

    def of(self, old: Any) -> Any:
        return old * (1 + self.number) if self.relative else old * 0 + self.number

    def written(self) -> float | str:
        if self.relative:
            return f"{100 * self.number:+.6g}%"
        return int(self.number) if self.number.is_integer() else self.number


@dataclass(frozen=True)
class Setting:
    """Its keys are `[auction]`'s, `bid`, `floor`, `budget`, and `bid.CAMPAIGN`."""

    changes: Mapping[str, Value] = field(default_factory=dict)
    challenger: bool = False  # whether the challenger ranks, and not the baseline

    def auction(self, base: AuctionConfig) -> AuctionConfig:
        values = {}
        for key in self.changes.keys() & _AUCTION.keys():
            value, old = self.changes[key], getattr(base, key)
            require(
                not (value.relative and value.number and not old),
                f"auction.{key} is 0, so {value.written()} of it changes nothing: give a number",
            )
            new = value.of(old)
            require(_AUCTION[key] is float or new == round(new), f"{key} must be a whole number")
            values[key] = new if _AUCTION[key] is float else round(new)
        return replace(base, **values)

    def amounts(self, name: str) -> tuple[tuple[str, Value], ...]:
        """Its changes to one of bid, floor and budget, each with its campaign or "" for all."""
        parts = ((key.partition("."), value) for key, value in sorted(self.changes.items()))
        return tuple((campaign, value) for (own, _, campaign), value in parts if own == name)

    def written(self) -> dict[str, float | str]:
        return {key: value.written() for key, value in self.changes.items()}

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.written().items())


def split_option(option: str) -> tuple[str, str]:
    """A known key and what it is set to, from "KEY=..."."""
    key, equals, text = option.rpartition("=")
    require(bool(equals and text), f"{option!r} sets nothing: write KEY=VALUE, as in reserve=0.1")
    key = key.strip().removeprefix("auction.")
    if key not in _AUCTION and key.partition(".")[0] not in _AMOUNTS:
        known = [*_AUCTION, *_AMOUNTS]
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"known: {', '.join(known)}, bid.CAMPAIGN"
        raise ClickloopError(f"{key} cannot be set; {hint}")
    return key, text


def grid(options: Iterable[str]) -> list[Setting]:
    """Every combination, from options such as "reserve=0.08,0.1"."""
    axes: dict[str, list[Value]] = {}
    for key, text in map(split_option, options):
        values = [*axes.get(key, []), *(Value.parse(key, part) for part in text.split(","))]
        axes[key] = list(dict.fromkeys(values))
    count = math.prod(map(len, axes.values()))
    require(
        count <= MOST_SETTINGS, f"that is {count:,} settings, and the limit is {MOST_SETTINGS:,}"
    )
    return [Setting(dict(zip(axes, own, strict=True))) for own in itertools.product(*axes.values())]
