"""Ranks requests' candidates by any scorer, in the auction's passes."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from clickloop.config import AuctionConfig
from serving.auction import LOST, Bids, Floats, Ints, Placement, in_page_order, run_auction


@dataclass
class Requests:
    """Packed ids: `ads` and `derived` for each candidate, and the rest for each request."""

    bids: Bids
    ads: list[bytes]
    contexts: list[bytes]
    clicked: list[bytes]
    unclicked: list[bytes]
    derived: Ints | None = None  # [candidates, derived fields]


class Scorer(Protocol):
    reads_ads_above: bool

    def logits(self, requests: Requests, chosen: Ints, above: Ints | None = None) -> Floats:
        """The top-slot logits of some candidates, which are listed by request.

        They stand beneath the candidates `above`. Without those, they are pages, top first.
        """


def probabilities(logits: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def rank(config: AuctionConfig, requests: Requests, scorer: Scorer) -> Placement:
    def score(slots: Ints) -> Floats:
        waiting, winners = np.flatnonzero(slots == LOST), in_page_order(requests.bids, slots)
        return probabilities(scorer.logits(requests, waiting, winners))

    return run_auction(config, requests.bids, score, config.passes if scorer.reads_ads_above else 1)
