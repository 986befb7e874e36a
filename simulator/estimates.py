"""From sums over clusters of users to KPIs, their changes, and 95% intervals.

An interval adds up three doubts: which users came, the judge's weights, and the judge's bias.
"""

import math
from dataclasses import dataclass

import numpy as np

from clickloop.verdict import Delta
from serving.auction import Floats
from simulator.grid import ADS, CLICKS, HOPED, MAINLINE, REVENUE, UNSEEN, UNSUPPORTED

CLUSTERS = 128
T_95 = 1.98  # Student's t for that many
# The judge's bias, which nothing in the log can show: as a share of any change that rests on
# predicted clicks, of the clicks that move to or from ads that lost in the log, and of the revenue
# that moves to ads or slots that were hardly ever shown.
_BIAS, _UNSEEN_BIAS, _GUESSED_BIAS = 0.06, 0.08, 0.25
_FEW_ADS_BIAS = 0.02  # of that share's root: a small move rests on few ads, whose errors add up
_SUMS = {"rpm": REVENUE, "cy": CLICKS, "iy": ADS, "mliy": MAINLINE}


@dataclass
class Side:
    """One setting's sums [clusters, SUMS], and their slopes [2, the judge's weights]."""

    sums: Floats
    slopes: Floats

    def total(self, what: int) -> float:
        return float(self.sums[:, what].sum())

    def share(self, part: int, whole: int) -> float:
        return self.total(part) / (self.total(whole) or 1)

    def kpis(self, requests: int) -> dict[str, float]:
        kpis = {name: self.total(what) / max(1, requests) for name, what in _SUMS.items()}
        return kpis | {"rpm": 1000 * kpis["rpm"], "cpc": self.share(REVENUE, CLICKS)}

    def influence(self, what: int) -> Floats:
        """How a total moves with each cluster, and then with each of the judge's weights."""
        slopes = self.slopes[what] if what in (REVENUE, CLICKS) else 0 * self.slopes[0]
        return np.append(self.sums[:, what], slopes)


def unsupported(before: Side, after: Side) -> float:
    return max(0.0, after.share(UNSUPPORTED, HOPED) - before.share(UNSUPPORTED, HOPED))


def changes(
    before: Side, after: Side, covariance: Floats, stranded: float, doubt: float
) -> dict[str, Delta]:
    """Relative to `before`. A rise from nothing counts as +100%.

    `stranded` is budget that the log gives no chance to spend, as a share of revenue. `doubt`
    scales the allowance for ads that lost in the log.
    """
    unseen = abs(after.share(UNSEEN, CLICKS) - before.share(UNSEEN, CLICKS))
    moved = doubt * math.hypot(_UNSEEN_BIAS * unseen, _FEW_ADS_BIAS * math.sqrt(unseen))
    guessed = _GUESSED_BIAS * unsupported(before, after)
    deltas = {}
    for name in (*_SUMS, "cpc"):
        (old, by_old), (new, by_new) = _linear(before, name), _linear(after, name)
        scale = old or new or 1
        change, influence = (
            (new - old) / scale,
            (by_new - (new / old if old else 1) * by_old) / scale,
        )
        users, weights = influence[:CLUSTERS], influence[CLUSTERS:]
        margin = T_95 * math.sqrt(abs(users @ users + weights @ covariance @ weights))
        if name not in ("iy", "mliy"):
            margin = math.hypot(margin, _BIAS * change, moved, guessed)
        margin += stranded
        deltas[name] = Delta(change, max(-1, change - margin), change + margin)
    return deltas


def _linear(side: Side, name: str) -> tuple[float, Floats]:
    if name != "cpc":
        return side.total(_SUMS[name]), side.influence(_SUMS[name])
    cpc = side.share(REVENUE, CLICKS)
    return cpc, (side.influence(REVENUE) - cpc * side.influence(CLICKS)) / (side.total(CLICKS) or 1)


def loss_change(losses: Floats) -> Delta:
    """From each side's log loss, summed by cluster: [2, clusters]."""
    before, after = losses.sum(1)
    margin = T_95 * np.linalg.norm(losses[1] - after / before * losses[0]) / before
    change = after / before - 1
    return Delta(float(change), float(change - margin), float(change + margin))
