"""Works out, for one partition at a time, the scores that a trial's replay will ask for."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from clickloop.config import AuctionConfig
from clickloop.features import Fields
from clickloop.records import Auction
from serving.auction import LOST, Floats, Ints, in_page_order, run_auction
from simulator.auction_log import AuctionLog, Rebuilder
from simulator.contenders import Version
from simulator.memo import Memo
from simulator.sheet import Sheet
from trainer.derived import Counters, shown_entries


class PartitionScorer:
    def __init__(
        self,
        config: AuctionConfig,
        sides: Sequence[Version],
        fields: Fields,
        counters: Counters | None,
        lag: int,
        auctions: Sequence[Auction],
    ) -> None:
        """An ad's counters count its showings in every partition, so it takes all `auctions`."""
        self._config, self._sides, self._fields = config, sides, fields
        self._lag, self._counts = lag, counters.arrays() if counters else None
        self._entries = shown_entries([auction.page for auction in auctions])

    def score(self, auctions: Sequence[Auction], wanted: Callable[[], bool]) -> dict[str, Memo]:
        """By the models' names. It stops short once they are no longer `wanted`."""
        memos: dict[str, Memo] = {side.name: {} for side in self._sides}
        sides = [replace(side, memo=memos[side.name]) for side in self._sides]
        for log in Rebuilder(self._fields, self._counters(), counted=True)(auctions):
            if not wanted():
                break
            self._score(log, sides)
        return memos

    def _counters(self) -> Counters | None:
        """Reading moves them on, so each partition has its own, made from the rows in use."""
        if not self._counts:
            return None
        counters = Counters(self._lag)
        counters.load(self._counts)
        counters.add(self._entries)
        return counters

    def _score(self, log: AuctionLog, sides: list[Version]) -> None:
        """Beneath the logged winners and each side's own. Budgets may bring up others later."""
        sheet = Sheet(log, np.zeros(len(log.times)))
        if any(side.reads_ads_above(log) for side in sides):
            sheet.page_rows(log.shown, min(self._config.passes, self._config.slots) - 1)
            for side in sides if len(log.shown) < len(log.ads) else ():
                self._auction(sheet, side)
        for side in sides:
            sheet.pctrs(side)

    def _auction(self, sheet: Sheet, side: Version) -> None:
        bids = sheet.log.requests.bids

        def score(slots: Ints) -> Floats:
            rows = sheet.rows_beneath(in_page_order(bids, slots))
            return np.asarray(sheet.pctrs(side)[rows[slots == LOST]])

        run_auction(self._config, bids, score, self._config.passes)
