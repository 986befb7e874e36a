"""Parts of the traffic that are reported apart: campaigns, or the values of a context field."""

import numpy as np
from numpy.typing import NDArray

from serving.auction import Ints
from simulator.auction_log import NONE, AuctionLog, key_of
from simulator.logbook import Logbook

_MOST = 50  # the largest; the rest are pooled
_PRIOR_CLICKS = 30
_CAMPAIGN = "campaign"


class Slices:
    def __init__(self, logbook: Logbook, by: str) -> None:
        """`by` is "" for none, a context field, "campaign", or "campaign.NAME" for that one."""
        self._of_ads = by.partition(".")[0] == _CAMPAIGN
        counts = logbook.campaigns if self._of_ads else logbook.values
        keys = [key for key, _ in counts.most_common(_MOST)] if by else []
        if self._of_ads and by != _CAMPAIGN:
            keys = [key_of(by.partition(".")[2])]
        self.names = ["(none)" if key == NONE else logbook.names[key] for key in keys]
        # A campaign that was never shown may yet win.
        self.names += ["(others)"] * bool(by and (self._of_ads or len(keys) < len(counts)))
        self._order = np.argsort(keys)
        self._keys = np.array(keys, np.int64)[self._order]
        self._requests = np.zeros(len(keys) + 1, np.int64)
        self._clicks = np.zeros(len(keys) + 1)

    def groups(self, log: AuctionLog) -> Ints:
        """Each candidate's place in `names`."""
        if self._of_ads:
            return self._places(log.campaigns)
        return self._places(log.values)[log.requests.bids.requests()]

    def count(self, log: AuctionLog, usable: NDArray[np.bool_]) -> None:
        clicks = log.labels * usable[log.requests.bids.requests()]
        self._clicks += np.bincount(self.groups(log), clicks, len(self._clicks))
        self._requests += np.bincount(
            self._places(log.values)[usable], minlength=len(self._requests)
        )

    def requests(self, group: int, total: int) -> int:
        """A campaign's KPIs are taken over all requests."""
        return total if self._of_ads else int(self._requests[group])

    def level(self, group: int, predicted: float) -> float:
        """The judge knows no slice, so each is scaled to the clicks that the log has for it."""
        return float((self._clicks[group] + _PRIOR_CLICKS) / (predicted + _PRIOR_CLICKS))

    def _places(self, keys: Ints) -> Ints:
        if not len(self._keys):
            return np.zeros(len(keys), np.int64)
        found = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[found] == keys, self._order[found], len(self._keys))
