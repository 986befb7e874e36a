"""What a challenger did earn on the canary's users, beside the others over the same time."""

import math

import msgspec
import numpy as np

from clickloop.errors import BadRecord
from clickloop.events import Ad, Decoder
from clickloop.records import Auction
from clickloop.verdict import Delta
from simulator.auction_log import key_of
from simulator.estimates import CLUSTERS, T_95

_REQUESTS, _REVENUE, _CLICKS, _ADS, _MAINLINE = range(5)
_RATIOS = {
    "rpm": (_REVENUE, _REQUESTS),
    "cy": (_CLICKS, _REQUESTS),
    "iy": (_ADS, _REQUESTS),
    "mliy": (_MAINLINE, _REQUESTS),
    "cpc": (_REVENUE, _CLICKS),
}
_LEAST_CLICKS = 30  # in each arm, for an interval to mean anything


class _Shown(msgspec.Struct):
    model: object = None
    ads: list[Ad] | None = None


class Experiment:
    """Counts pages from the challenger's first on, and keeps some of both arms for replay."""

    def __init__(self, challenger: str, mainline_slots: int, kept_control: int) -> None:
        self._challenger = challenger
        self._mainline_slots = mainline_slots
        self._kept_control = kept_control
        self._decode = {name: Decoder(_Shown, name) for name in ("json", "msgpack")}
        self._sums = np.zeros((2, CLUSTERS, 5))  # control and canary
        self.control = self.canary = 0  # requests
        self.auctions: list[Auction] = []

    def add(self, auction: Auction) -> None:
        page = auction.page
        try:
            event = self._decode[auction.encoding](auction.impression)
        except BadRecord:
            return
        tried = event.model == self._challenger
        if not (page.labelled and (tried or self.canary)):
            return
        self.canary, self.control = self.canary + tried, self.control + (not tried)
        if tried or self.control <= self._kept_control:
            self.auctions.append(auction)
        paid = zip(event.ads or [], page.labels, strict=True)
        self._sums[int(tried), key_of(page.user_id or page.request_id) % CLUSTERS] += (
            1,
            sum(ad.price or 0 for ad, clicked in paid if clicked),
            page.labels.count(1),
            len(page.labels),
            sum(slot < self._mainline_slots for slot in page.slots),
        )

    def changes(self) -> dict[str, Delta]:
        """The canary's KPIs over the control's. The arms' users are apart, so their doubts add."""
        totals = self._sums.sum(1)
        if totals[:, _CLICKS].min() < _LEAST_CLICKS:
            return {}
        deltas = {}
        for name, (above, below) in _RATIOS.items():
            if totals[:, [above, below]].all():
                shares = self._sums / np.where(totals, totals, 1)[:, None]
                margin = T_95 * float(np.linalg.norm(shares[..., above] - shares[..., below]))
                control, canary = totals[:, above] / totals[:, below]
                ratios = (float(canary / control) * math.exp(e) for e in (0, -margin, margin))
                deltas[name] = Delta(*(ratio - 1 for ratio in ratios))
        return deltas
