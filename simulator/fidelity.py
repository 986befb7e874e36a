"""Whether the auction, run again on the logged scores, gives the logged pages and prices."""

import itertools

import numpy as np
from numpy.typing import NDArray

from clickloop.config import AuctionConfig
from serving.auction import LOST, Floats, Placement, run_auction
from simulator.auction_log import AuctionLog
from simulator.budgets import Ledger

_TOLERANCE = 0.005  # of a price, since logs round both prices and scores


def rerun(
    config: AuctionConfig, log: AuctionLog, ledger: Ledger, scored: bool, has_losers: bool
) -> int:
    """How many requests differ. Those that lack a bid or a score are not counted here."""
    bids, pctrs = log.requests.bids, log.pctrs if scored else np.ones_like(log.pctrs)
    complete = ~log.wherever(np.isnan(bids.bids + pctrs.sum(0)))

    def auction(floors: Floats) -> Placement:
        passes = itertools.count()
        return run_auction(
            config,
            bids._replace(floors=floors),
            lambda slots: pctrs[next(passes), slots == LOST],
            len(pctrs),
        )

    full = auction(bids.floors)
    unseen_rival = np.zeros(len(log.ads), bool)
    if not has_losers:
        unseen_rival[last_shown(log)] = True
    differs = _differs(log, full, unseen_rival)
    if (spent := ledger.maybe_spent(log)).any():
        requests = bids.requests()
        without = auction(np.where(spent, np.inf, bids.floors))
        explained = differs & ~_differs(log, without, log.wherever(spent)[requests])
        ledger.note_passed_over(log, spent & (full.slots != LOST) & explained[requests])
        differs &= ~explained
    return int((differs & complete).sum())


def last_shown(log: AuctionLog) -> NDArray[np.int64]:
    requests = log.requests.bids.requests()[log.shown]
    return np.asarray(log.shown[np.diff(requests, append=-1) != 0])


def _differs(
    log: AuctionLog, rerun: Placement, may_pay_more: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    in_cents = np.abs(log.prices * 100 - np.round(log.prices * 100)) < 1e-6
    allowed = _TOLERANCE * (log.prices + in_cents) + 1e-4
    excess = np.where(log.slots == LOST, 0, log.prices - rerun.prices)
    priced_otherwise = (excess < -allowed) | ((excess > allowed) & ~may_pay_more)
    return log.wherever((rerun.slots != log.slots) | priced_otherwise)
