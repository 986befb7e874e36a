"""Whether the auction, run again on the logged scores, gives the logged pages and prices."""

import itertools

import numpy as np
from numpy.typing import NDArray

from clickloop.config import AuctionConfig
from serving.auction import LOST, Floats, Ints, Placement, run_auction
from simulator.auction_log import AuctionLog
from simulator.budgets import Ledger

_TOLERANCE = 0.002  # of a price, beside what rounding explains


def rerun(
    config: AuctionConfig, log: AuctionLog, ledger: Ledger, scored: bool, has_losers: bool
) -> int:
    """How many requests differ, each under its logged settings or else under `config`.

    Those that lack a bid or a score are not counted here.
    """
    rest = ~np.any([np.zeros(len(log.times), bool), *log.settings.values()], 0)
    return sum(
        _differing(settings, own, log, ledger, scored, has_losers)
        for settings, own in [*log.settings.items(), (config, rest)]
        if own.any()
    )


def _differing(
    config: AuctionConfig,
    requests: NDArray[np.bool_],
    log: AuctionLog,
    ledger: Ledger,
    scored: bool,
    has_losers: bool,
) -> int:
    bids, pctrs = log.requests.bids, log.pctrs if scored else np.ones_like(log.pctrs)
    complete = ~log.wherever(np.isnan(bids.bids + pctrs.sum(0)))
    step = _rounding(pctrs[-1], 3)
    allowed = price_slack(log, pctrs[-1])

    def auction(pctrs: Floats, floors: Floats) -> Placement:
        passes = itertools.count()
        return run_auction(
            config,
            bids._replace(floors=floors),
            lambda slots: pctrs[next(passes), slots == LOST],
            min(len(pctrs), config.passes),
        )

    def compare(again: Placement, may_pay_more: NDArray[np.bool_]) -> NDArray[np.bool_]:
        excess = np.where(log.slots == LOST, 0, log.prices - again.prices)
        priced_otherwise = (excess < -allowed) | ((excess > allowed) & ~may_pay_more)
        return log.wherever((again.slots != log.slots) | priced_otherwise)

    unseen_rival = np.zeros(len(log.ads), bool)
    if not has_losers:
        unseen_rival[last_shown(log)] = True
    full = auction(pctrs, bids.floors)
    differs = compare(full, unseen_rival) & requests
    if step and differs.any():  # rounding may have turned a near tie over
        favour = np.where(log.slots == LOST, -0.5, 0.5 - log.slots / config.slots)
        differs &= compare(auction((pctrs + step * favour).clip(0), bids.floors), unseen_rival)
    if (spent := ledger.maybe_spent(log)).any():
        own = bids.requests()
        without = auction(pctrs, np.where(spent, np.inf, bids.floors))
        explained = differs & ~compare(without, log.wherever(spent)[own])
        ledger.note_passed_over(log, spent & (full.slots != LOST) & explained[own])
        differs &= ~explained
    return int((differs & complete).sum())


def last_shown(log: AuctionLog) -> Ints:
    requests = log.requests.bids.requests()[log.shown]
    return np.asarray(log.shown[np.diff(requests, append=-1) != 0])


def price_slack(log: AuctionLog, pctrs: Floats) -> Floats:
    """How far a logged price may be from its rerun. It rests on two scores, both maybe rounded."""
    share = _TOLERANCE + 3 * _rounding(pctrs, 3) / pctrs.clip(1e-9)
    return np.asarray(share * log.prices + _rounding(log.prices[log.shown], 2) / 2 + 1e-9)


def _rounding(numbers: Floats, least_decimals: int) -> float:
    """The last decimal place that any of them uses, or 0 if they are not rounded."""
    for decimals in range(least_decimals, 8):
        scaled = numbers * 10.0**decimals
        if not (np.abs(scaled - scaled.round()) > 1e-4).any():
            return 10.0**-decimals
    return 0.0
