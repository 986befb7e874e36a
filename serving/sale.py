"""One request's auction, in its passes, under reserves that may be drawn at random."""

import random
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from clickloop.config import AuctionConfig
from serving.auction import LOST, Bids, Floats, Ints, Placement, run_auction

Beneath = Callable[[tuple[int, ...]], Floats]
"""Every candidate's click rate beneath some of them, which are given top first."""


class Sale(NamedTuple):
    settings: dict[str, int | float]  # that it was run with
    placement: Placement
    passes: list[Floats]  # each one's scores
    propensities: Floats | None  # each candidate's chance of the slot that it got


class Auctioneer:
    def __init__(self, config: AuctionConfig, reserve_factors: Sequence[float]) -> None:
        self._configs = [
            replace(
                config, reserve=f * config.reserve, mainline_reserve=f * config.mainline_reserve
            )
            for f in reserve_factors
        ]
        self._settings = [asdict(own) for own in self._configs]
        self._random = random.Random()

    def sell(self, bids: Bids, pctrs: Floats, beneath: Beneath | None) -> Sale:
        """With no `beneath`, there is one pass."""
        known: dict[tuple[int, ...], Floats] = {(): pctrs}

        def run(config: AuctionConfig) -> tuple[Placement, list[Floats]]:
            passes: list[Floats] = []

            def score(slots: Ints) -> Floats:
                if not passes or beneath is None:
                    passes.append(pctrs)
                    return pctrs
                winners = tuple(in_order(slots))
                if winners not in known:
                    known[winners] = beneath(winners)
                passes.append(known[winners])
                return np.asarray(passes[-1][slots == LOST])

            return run_auction(config, bids, score, config.passes if beneath else 1), passes

        runs = [run(config) for config in self._configs]
        drawn = self._random.randrange(len(runs)) if len(runs) > 1 else 0
        placement, passes = runs[drawn]
        propensities = None
        if len(runs) > 1:
            propensities = np.mean([other.slots == placement.slots for other, _ in runs], 0)
        return Sale(self._settings[drawn], placement, passes, propensities)


def in_order(slots: Ints) -> list[int]:
    """One request's candidates that have a slot, top first."""
    places = slots.tolist()
    return [places.index(slot) for slot in sorted({*places} - {LOST})]
