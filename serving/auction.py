"""The generalised second-price auction, over many requests at once. Serving and replay share it."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from clickloop.config import AuctionConfig

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

LOST = -1
OUT = -1.0  # the rank score of an ad that takes no part


class Bids(NamedTuple):
    """Request `r` has the candidates from `starts[r]` to `starts[r + 1]`, in order of `ad_id`."""

    starts: Ints
    bids: Floats  # per click
    floors: Floats

    def requests(self) -> Ints:
        """Each candidate's request."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


class Placement(NamedTuple):
    """Each candidate's slot or `LOST`, its price per click, and the score it was last given."""

    slots: Ints
    prices: Floats
    pctrs: Floats


def in_page_order(bids: Bids, slots: Ints) -> Ints:
    """The candidates that have a slot: by request, top first."""
    placed = np.flatnonzero(slots != LOST)
    return placed[np.lexsort((slots[placed], bids.requests()[placed]))]


class Rules(NamedTuple):
    mainline_slots: int
    slots: int
    reserve: float
    mainline_reserve: float

    @classmethod
    def of(cls, config: AuctionConfig) -> "Rules":
        reserves = float(config.reserve), float(config.mainline_reserve)
        return cls(config.mainline_slots, config.slots, *reserves)


def run_auction(
    config: AuctionConfig, bids: Bids, score: Callable[[Ints], Floats], passes: int = 1
) -> Placement:
    """`score` is given the slots so far, and returns the click rate of each candidate with none.

    Every pass but the last places one winner, so that the rest can be scored beneath it.
    """
    count = len(bids.bids)
    placement = Placement(np.full(count, LOST), np.zeros(count), np.zeros(count))
    free = np.zeros(len(bids.starts) - 1, np.int64)
    for remaining in range(min(passes, config.slots), 0, -1):
        placement.pctrs[placement.slots == LOST] = score(placement.slots)
        most = 1 if remaining > 1 else config.slots
        weights = placement.pctrs**config.squash
        _pass(*bids, weights, Rules.of(config), most, free, placement.slots, placement.prices)
    return placement


@numba.njit(cache=True, nogil=True)
def _pass(
    starts: Ints,
    bids: Floats,
    floors: Floats,
    weights: Floats,
    rules: Rules,
    most: int,
    free: Ints,
    slots: Ints,
    prices: Floats,
) -> None:
    scores, winners = np.empty(len(bids)), np.empty(most, np.int64)
    for request in range(len(free)):
        start, end = starts[request], starts[request + 1]
        for k in range(start, end):
            scores[k] = (
                rank_score(bids[k], floors[k], weights[k], rules) if slots[k] == LOST else OUT
            )
        placed = fill(scores, start, end, rules, free[request], most, winners, 0, slots, prices)
        for n in range(placed):
            k = winners[n]
            prices[k] = price(prices[k], bids[k], floors[k], weights[k])
            free[request] = slots[k] + 1


@numba.njit(inline="always")
def rank_score(bid: float, floor: float, weight: float, rules: Rules) -> float:
    """`weight` is the click rate raised to the squash."""
    score = bid * weight
    return score if (bid >= floor) & (score >= rules.reserve) else OUT


@numba.njit(inline="always")
def fill(
    scores: Floats,
    start: int,
    end: int,
    rules: Rules,
    free: int,
    most: int,
    winners: Ints,
    placed: int,
    slots: Ints,
    to_beat: Floats,
) -> int:
    """Places more of one request's ads from the `free` slot on, until `most` are placed.

    Adds them to the `placed` `winners`, notes their `slots` and the scores that they had `to_beat`,
    and returns how many are now placed.
    """
    winner, score = _best(scores, start, end)
    while placed < most and score != OUT:
        slot = free if score >= rules.mainline_reserve else max(free, rules.mainline_slots)
        if slot >= rules.slots:
            break
        winners[placed], slots[winner], scores[winner] = winner, slot, OUT
        runner_up, next_score = _best(scores, start, end)
        reserve = rules.mainline_reserve if slot < rules.mainline_slots else 0.0
        to_beat[winner] = max(next_score, rules.reserve, reserve)
        winner, score, free, placed = runner_up, next_score, slot + 1, placed + 1
    return placed


@numba.njit(inline="always")
def _best(scores: Floats, start: int, end: int) -> tuple[int, float]:
    winner, top = start, OUT
    for k in range(start, end):
        score = scores[np.uint64(k)]
        if score > top:
            winner, top = k, score
    return winner, top


@numba.njit(inline="always")
def price(to_beat: float, bid: float, floor: float, weight: float) -> float:
    least = to_beat / weight if to_beat > 0 else 0.0
    return min(max(least, floor), bid)  # min: for rounding
