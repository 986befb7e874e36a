"""Where a chart's marks and ticks go, in the units of its SVG."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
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


@dataclass
class Chart:
    """Either `joined` curves, or relative changes with their intervals."""

    title: str
    x_title: str
    series: dict[str, list[Mark]]
    level: float | None  # a value to draw a line at
    joined: bool

    width: ClassVar = 380
    height: ClassVar = 230
    left: ClassVar = 52
    right: ClassVar = 368
    top: ClassVar = 8
    bottom: ClassVar = 190

    def __post_init__(self) -> None:
        marks = [mark for marks in self.series.values() for mark in marks]
        values = [value for mark in marks for value in (mark.low, mark.high)]
        values += [] if self.level is None else [self.level]
        self.x = Axis([mark.x for mark in marks], self.left, self.right, 1)
        self.y = Axis(values, self.bottom, self.top, 0.001 if self.joined else 0.005)

    def x_ticks(self) -> Iterator[tuple[float, str]]:
        for tick in self.x.ticks():
            scale, unit = next(
                ((s, u) for s, u in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if tick >= s), (1, "")
            )
            yield self.x(tick), f"{tick / scale:g}{unit}" if self.joined else f"{tick:.0f}"

    def y_ticks(self) -> Iterator[tuple[float, str]]:
        digits = max(0, -math.floor(math.log10(self.y.step)))
        for tick in self.y.ticks():
            change = f"{tick:+.{max(0, digits - 2)}%}" if tick else "0"
            yield self.y(tick), f"{tick:.{digits}f}" if self.joined else change

    def shift(self, name: str) -> float:
        """Sets the intervals of one version side by side."""
        return (
            0 if self.joined else 8 * (list(self.series).index(name) - (len(self.series) - 1) / 2)
        )
