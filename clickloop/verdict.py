"""What replay decided about one model of one version, and on what evidence."""

from typing import Literal

import msgspec

KPIS = ("rpm", "cy", "iy", "mliy", "cpc")

Outcome = Literal["promote", "reject", "withheld", "superseded"]


class Delta(msgspec.Struct, frozen=True):
    """A relative change (0.05 is +5%) and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:+.1%} ({self.low:+.1%} to {self.high:+.1%})"


class Evidence(msgspec.Struct):
    """A challenger beside the champion, on requests that neither has learned.

    The maps hold `log_loss` and, where the log's auctions can be rerun, each of `KPIS`.
    """

    requests: int = 0
    clicks: int = 0
    baseline: dict[str, float] = {}
    candidate: dict[str, float] = {}
    delta: dict[str, Delta] = {}
    unrebuilt: float = 0.0  # the share of requests whose auction could not be read
    rerun_error: float | None = None  # whose rerun differs from the log, if it has scores
    failed: float = 0.0  # whose simulation failed
    unsupported: float = 0.0  # the share of revenue that moves to ads or slots hardly ever shown


class Canary(msgspec.Struct):
    """An A/B test of a challenger whose verdict would otherwise have been withheld."""

    control: str  # what the other users were served by
    requests: int
    control_requests: int
    predicted: dict[str, Delta]  # by replay, before the test
    measured: dict[str, Delta]


class Verdict(msgspec.Struct):
    format: Literal[1]
    model: str  # as in "dstn/42"
    against: str  # the champion; before there is one, "logged scores" or "average click rate"
    verdict: Outcome
    reason: str
    time: int  # wall-clock milliseconds
    evidence: Evidence
    canary: Canary | None = None
