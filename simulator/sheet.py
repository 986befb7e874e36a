"""A run of auctions with all the scores that have been worked out for it, each only once.

A model that reads the ads above scores a candidate anew beneath each winner. So scores lie in
*rows*: first one for each candidate, and then a block of a request's candidates for each sequence
of winners that some auction has come to.
"""

from typing import NamedTuple

import numpy as np

from serving.auction import Floats, Ints
from simulator.auction_log import AuctionLog
from simulator.contenders import Contender, Version

UNSCORED = -1


class _Block(NamedTuple):
    """Rows that were added together. No request is in it twice."""

    candidates: Ints
    above: Ints
    placed: int


class Sheet:
    def __init__(self, log: AuctionLog, user_ratios: Floats) -> None:
        self.log = log
        self.user_ratios = user_ratios  # for each request
        self.candidates = np.arange(len(log.ads))  # for each row, as are the next two
        self.beneath = np.full(len(log.ads), UNSCORED)  # where the rows beneath it start
        self._above = np.full(len(log.ads), UNSCORED)  # the row that it is beneath
        self._blocks = [_Block(self.candidates, self.candidates[:0], 0)]
        self._pctrs: dict[str, list[Floats]] = {}
        self._changed = False

    def take_changed(self) -> bool:
        """Whether it has gained scores since this was last asked."""
        changed, self._changed = self._changed, False
        return changed

    def pctrs(self, contender: Contender) -> Floats:
        """For each row."""
        known, varies = (
            self._pctrs.setdefault(contender.name, []),
            contender.reads_ads_above(self.log),
        )
        for block in self._blocks[len(known) : None if varies else 1]:
            known.append(contender.pctrs(self.log, *block))
            self._changed |= isinstance(contender, Version)  # the others cost nothing
        return np.concatenate(known) if varies else known[0][self.candidates]

    def grow(self, winners: Ints) -> None:
        """Adds the rows beneath some rows, where they are missing."""
        winners = np.unique(winners[self.beneath[winners] == UNSCORED])
        starts, requests = self.log.requests.bids.starts, self.log.requests.bids.requests()
        while len(winners):
            path = [winners]
            while (path[-1] != UNSCORED).any():
                path.append(np.where(path[-1] == UNSCORED, UNSCORED, self._above[path[-1]]))
            depths = (np.array(path) != UNSCORED).sum(0)
            level = np.flatnonzero(depths == depths.min())
            own, firsts = np.unique(requests[self.candidates[winners[level]]], return_index=True)
            taken, placed = level[firsts], int(depths.min())
            above = self.candidates[np.array(path[:placed])[::-1, taken].T.ravel()]
            sizes = starts[own + 1] - starts[own]
            offsets = sizes.cumsum() - sizes
            candidates = np.arange(sizes.sum()) + (starts[own] - offsets).repeat(sizes)
            self.beneath[winners[taken]] = len(self.candidates) + offsets
            self.candidates = np.append(self.candidates, candidates)
            self.beneath = np.append(self.beneath, np.full(len(candidates), UNSCORED))
            self._above = np.append(self._above, winners[taken].repeat(sizes))
            self._blocks.append(_Block(candidates, above, placed))
            winners, self._changed = np.delete(winners, taken), True

    def rows_beneath(self, winners: Ints) -> Ints:
        """Each candidate's row beneath all its request's winners, which are in page order."""
        bids = self.log.requests.bids
        requests, shifts = bids.requests(), np.zeros(len(self.log.times), np.int64)
        lowest = np.diff(requests[winners], append=-1) != 0
        depth = int(np.bincount(requests[winners]).max(initial=0))
        self.grow(rows := self.page_rows(winners, depth)[lowest])
        own = requests[winners[lowest]]
        shifts[own] = self.beneath[rows] - bids.starts[own]
        return np.asarray(np.arange(len(requests)) + shifts[requests])

    def page_rows(self, shown: Ints, depth: int) -> Ints:
        """The row of each ad on some pages, beneath the top `depth` of its own."""
        bids = self.log.requests.bids
        requests = bids.requests()[shown]
        tops, rows = np.searchsorted(requests, requests), shown.copy()
        for level in range(depth):
            below = np.flatnonzero(np.arange(len(shown)) - tops > level)
            self.grow(winners := rows[tops[below] + level])
            rows[below] = self.beneath[winners] + shown[below] - bids.starts[requests[below]]
        return rows
