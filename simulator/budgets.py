"""Daily budgets. A campaign takes part until its spend on a UTC day reaches its budget."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clickloop.duration import UNITS
from serving.auction import LOST, Floats, Ints
from simulator.auction_log import NONE, AuctionLog

_PASSED_OVER = 3  # times, after which a campaign has evidently run out
_MISSED = 20  # auctions that a campaign would have been in, after which it has evidently left

Day = tuple[int, int]
"""A campaign's key, and a day's number."""


@dataclass
class Accounts:
    """The campaigns' days in a run of auctions."""

    days: list[Day]
    firsts: Ints  # a candidate of each
    of_candidates: Ints  # places in `days`, or -1 for a candidate with no budget

    @classmethod
    def of(cls, log: AuctionLog) -> "Accounts":
        limited = np.flatnonzero((log.campaigns != NONE) & ~np.isnan(log.budgets))
        places = np.full(len(log.ads), -1)
        if not len(limited):
            return cls([], limited, places)
        campaigns, numbers = np.unique(log.campaigns[limited], return_inverse=True)
        days = log.times[log.requests.bids.requests()[limited]] // UNITS["d"]
        pairs, firsts, places[limited] = np.unique(
            days * len(campaigns) + numbers, return_index=True, return_inverse=True
        )
        keys, numbered = campaigns[pairs % len(campaigns)], pairs // len(campaigns)
        return cls(
            list(zip(keys.tolist(), numbered.tolist(), strict=True)), limited[firsts], places
        )

    def reduce(self, how: np.ufunc, amounts: NDArray[np.generic]) -> list[float]:
        """From an amount for each candidate, one for each day."""
        totals = np.zeros(len(self.days) + 1)
        how.at(totals, self.of_candidates, amounts.astype(float))
        return list(totals[:-1].tolist())

    def spread(self, values: list[float], default: float) -> Floats:
        """From a value for each day, one for each candidate."""
        return np.array([*values, default])[self.of_candidates]


@dataclass(slots=True)
class _Entry:
    budget: float = 0.0
    spend: float = 0.0  # NaN if a click had no price
    highest_price: float = 0.0
    auctions: float = 0.0
    first_seen: float = math.inf
    last_seen: float = 0.0
    last_shown: float = 0.0
    passed_over: float = 0.0


class Ledger:
    """What the log shows of each campaign's day."""

    def __init__(self) -> None:
        self._entries: dict[Day, _Entry] = defaultdict(_Entry)
        self._first_day: int | None = None
        self._end = 0

    def campaigns(self) -> set[int]:
        return {campaign for campaign, _ in self._entries}

    def add(self, log: AuctionLog) -> None:
        if self._first_day is None and len(log.times):
            self._first_day = int(log.times[0]) // UNITS["d"]
        self._end = max(self._end, int(log.times.max(initial=0)))
        accounts = Accounts.of(log)
        if not accounts.days:
            return
        times, paid = log.times[log.requests.bids.requests()], np.where(log.labels, log.prices, 0)
        for day, first, spend, price, auctions, seen, shown in zip(
            accounts.days,
            accounts.firsts,
            accounts.reduce(np.add, paid),
            accounts.reduce(np.fmax, log.prices),
            accounts.reduce(np.add, np.ones(len(times))),
            accounts.reduce(np.maximum, times),
            accounts.reduce(np.maximum, times * (log.slots != LOST)),
            strict=True,
        ):
            own = self._entries[day]
            own.budget, own.highest_price = log.budgets[first], max(own.highest_price, price)
            own.spend, own.auctions = own.spend + spend, own.auctions + auctions
            own.first_seen, own.last_seen = min(own.first_seen, times[first]), seen
            own.last_shown = max(own.last_shown, shown)

    def maybe_spent(self, log: AuctionLog) -> NDArray[np.bool_]:
        """The losers whose campaigns were not shown again that day."""
        accounts = Accounts.of(log)
        last = accounts.spread([self._entries[day].last_shown for day in accounts.days], np.inf)
        return np.asarray((log.slots == LOST) & (log.times[log.requests.bids.requests()] >= last))

    def note_passed_over(self, log: AuctionLog, candidates: NDArray[np.bool_]) -> None:
        """They would have won, had they had any budget left."""
        accounts = Accounts.of(log)
        for day, count in zip(accounts.days, accounts.reduce(np.add, candidates), strict=True):
            self._entries[day].passed_over += count

    def spent_earlier(self, accounts: Accounts) -> Floats:
        """For each candidate. A log can start late in a day. A campaign that then runs out, on less
        of its budget than chance can explain, must have spent the rest before.
        """

        def before(day: Day) -> float:
            own = self._entries[day]
            ran_out = day[1] == self._first_day and own.passed_over >= _PASSED_OVER
            chance = min(own.budget / 2, 2 * math.sqrt(own.budget * own.highest_price))
            return own.budget - own.spend if ran_out and own.spend < own.budget - chance else 0.0

        return accounts.spread(list(map(before, accounts.days)), 0.0)

    def dropped(self, day: Day) -> bool:
        """Whether the server stopped listing a campaign that had spent much of its budget.

        The log then cannot say what the campaign would have done with any money left.
        """
        own, end = self._entries[day], min(self._end, (day[1] + 1) * UNITS["d"])
        gap = (own.last_seen - own.first_seen) / own.auctions
        return end - own.last_seen > _MISSED * gap > 0 and not own.spend < own.budget / 2
