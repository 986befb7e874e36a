"""Where a chart's marks and ticks go, in the units of its SVG."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple


class Mark(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    note: str
    solid: bool = True


class Axis:
    """Maps values onto the span from `start` to `end`, with ticks at round numbers."""

    def __init__(self, values: list[float], start: float, end: float, least_step: float) -> None:
        low, high = min(values, default=0), max(values, default=0)
        rough = max((high - low) / 5, least_step)
        power = 10 ** math.floor(math.log10(rough))
        self.step: float = next(power * n for n in (1, 2, 5, 10) if power * n >= rough)
        margin = max((high - low) * 0.06, self.step * 0.4 if high > low else self.step)
        self._low, self._high, self._start, self._end = low - margin, high + margin, start, end

    def __call__(self, value: float) -> float:
        share = (value - self._low) / (self._high - self._low)
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[float]:
        first, last = math.ceil(self._low / self.step), math.floor(self._high / self.step)
        return [n * self.step for n in range(first, last + 1)]


_LEAST_STEPS = {"count": 1, "version": 1, "number": 1e-6, "change": 0.001}


def _label(value: float, step: float, unit: str) -> str:
    digits = max(0, -math.floor(math.log10(step) + 1e-9))
    if unit == "change":
        return f"{value:+.{max(0, digits - 2)}%}" if value else "0"
    for scale, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if unit != "version" and abs(value) >= scale and step >= scale / 10:
            return f"{value / scale:g}{letter}"
    return f"{value:.{digits}f}"


@dataclass
class Chart:
    """An axis's unit is "count", "version", "number" or, for a relative one, "change"."""

    title: str
    x_title: str
    series: dict[str, list[Mark]]
    level: float | None  # a value to draw a line at
    x_unit: str
    y_unit: str
    joined: bool = True
    limit: float | None = None  # an x to draw a line at
    width: int = 380
    height: int = 230
    flags: list[tuple[float, str]] = field(
        default_factory=list
    )  # labels that stand on the zero line

    left: ClassVar = 52
    top: ClassVar = 8

    def __post_init__(self) -> None:
        self.right, self.bottom = self.width - 12, self.height - 40
        marks = [mark for marks in self.series.values() for mark in marks]
        values = [value for mark in marks for value in (mark.low, mark.high)]
        values += [] if self.level is None else [self.level]
        places = [mark.x for mark in marks] + ([] if self.limit is None else [self.limit])
        self.x = Axis(places, self.left, self.right, _LEAST_STEPS[self.x_unit])
        self.y = Axis(values, self.bottom, self.top, 0.001)

    def x_ticks(self) -> Iterator[tuple[float, str]]:
        return ((self.x(t), _label(t, self.x.step, self.x_unit)) for t in self.x.ticks())

    def y_ticks(self) -> Iterator[tuple[float, str]]:
        return ((self.y(t), _label(t, self.y.step, self.y_unit)) for t in self.y.ticks())

    def shift(self, name: str) -> float:
        """Sets the intervals of one version side by side."""
        place = list(self.series).index(name) - (len(self.series) - 1) / 2
        return 8 * place if self.x_unit == "version" else 0
