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


def run_auction(
    config: AuctionConfig, bids: Bids, score: Callable[[Ints], Floats], passes: int = 1
) -> Placement:
    """`score` is given the slots so far, and returns the click rate of each candidate with none.

    Every pass but the last places one winner, so that the rest can be scored beneath it.
    """
    count = len(bids.bids)
    placement = Placement(np.full(count, LOST), np.zeros(count), np.zeros(count))
    free = np.zeros(len(bids.starts) - 1, np.int64)
    rules = (config.mainline_slots, config.slots, config.reserve, config.mainline_reserve)
    for remaining in range(min(passes, config.slots), 0, -1):
        placement.pctrs[placement.slots == LOST] = score(placement.slots)
        most = 1 if remaining > 1 else config.slots
        weights = placement.pctrs**config.squash
        _place(*bids, weights, *rules, most, free, placement.slots, placement.prices)
    return placement


@numba.njit(cache=True, nogil=True)
def _place(
    starts: Ints,
    bids: Floats,
    floors: Floats,
    weights: Floats,
    mainline_slots: int,
    all_slots: int,
    reserve: float,
    mainline_reserve: float,
    most: int,
    free: Ints,
    slots: Ints,
    prices: Floats,
) -> None:
    """Places up to `most` more ads of each request, from its first `free` slot on."""

    def best(request: int) -> tuple[int, float]:
        winner, top = LOST, -1.0
        for k in range(starts[request], starts[request + 1]):
            score = bids[k] * weights[k]
            if slots[k] == LOST and bids[k] >= floors[k] and score >= reserve and score > top:
                winner, top = k, score
        return winner, top

    for request in range(len(free)):
        winner, score = best(request)
        for _ in range(most):
            slot = (
                free[request] if score >= mainline_reserve else max(free[request], mainline_slots)
            )
            if winner == LOST or slot >= all_slots:
                break
            slots[winner], free[request] = slot, slot + 1
            runner_up, next_score = best(request)
            to_beat = max(next_score, reserve, mainline_reserve if slot < mainline_slots else 0.0)
            price = to_beat / weights[winner] if to_beat > 0 else 0.0
            prices[winner] = min(max(price, floors[winner]), bids[winner])  # min: for rounding
            winner, score = runner_up, next_score
