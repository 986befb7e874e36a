"""Stops learning while the click rate is far from the usual, as when click logging breaks."""

from typing import Literal

import msgspec

_LEAST_CLICKS = 200  # before there is a usual rate
_MEMORY = 20_000  # clicks
# Evidence is counted in clicks beyond the allowed rates. A spike needs more, as bots come
# in bursts.
_DOUBT = 0.2
_COLLAPSE, _SPIKE = 25.0, 100.0
_MOST_HELD = 200_000  # examples

Alarm = Literal["", "collapse", "spike"]
Advice = Literal["learn", "hold", "drop"]


class ClickRate(msgspec.Struct):
    """Two cumulative sums, against the rate of the examples that have been learned."""

    examples: float = 0.0
    clicks: float = 0.0
    collapse: float = 0.0  # at 1, the alarm is raised
    spike: float = 0.0
    held_examples: int = 0
    held_clicks: int = 0
    alarm: Alarm = ""

    @property
    def usual(self) -> float:
        return self.clicks / self.examples if self.examples else 0.0

    def see(self, examples: int, clicks: int, change: float) -> Advice:
        """What to do with a batch and those held, if the odds may `change` by a factor."""
        self.held_examples += examples
        self.held_clicks += clicks
        if change and self.clicks >= _LEAST_CLICKS:
            rate = self.usual
            fewest, most = (
                examples * f * rate / (1 + (f - 1) * rate) for f in (1 / change, change)
            )
            self.collapse = min(1, max(0, self.collapse + (fewest - clicks) / _COLLAPSE))
            self.spike = min(1, max(0, self.spike + (clicks - most) / _SPIKE))
        else:
            self.collapse = self.spike = 0
        evidence = max(self.collapse, self.spike)
        if evidence <= _DOUBT:
            self.alarm = ""
            self.accept()
            return "learn"
        if evidence < 1 and self.held_examples < _MOST_HELD:
            return "hold"
        self.alarm = "collapse" if self.collapse > self.spike else "spike"
        self.held_examples = self.held_clicks = 0
        return "drop"

    def accept(self) -> None:
        """Counts the held examples as learned."""
        self.examples += self.held_examples
        self.clicks += self.held_clicks
        self.held_examples = self.held_clicks = 0
        if self.clicks > _MEMORY:
            self.examples, self.clicks = self.examples * _MEMORY / self.clicks, _MEMORY
