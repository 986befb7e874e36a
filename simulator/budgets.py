"""Daily budgets. A campaign takes part until its spend on a UTC day reaches its budget."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clickloop.config import UNITS
from serving.auction import LOST, Floats, Ints
from simulator.auction_log import NONE, AuctionLog

_PASSED_OVER = 3  # times, after which a campaign has evidently run out

_Day = tuple[int, int]  # a campaign's key, and a day's number


@dataclass
class Accounts:
    """The campaigns' days in a run of auctions."""

    days: list[_Day]
    of_candidates: Ints  # places in `days`, or -1 for a candidate with no budget

    @classmethod
    def of(cls, log: AuctionLog) -> "Accounts":
        limited = np.flatnonzero((log.campaigns != NONE) & ~np.isnan(log.budgets))
        places = np.full(len(log.ads), -1)
        if not len(limited):
            return cls([], places)
        campaigns, numbers = np.unique(log.campaigns[limited], return_inverse=True)
        days = log.times[log.requests.bids.requests()[limited]] // UNITS["d"]
        pairs, places[limited] = np.unique(days * len(campaigns) + numbers, return_inverse=True)
        keys = campaigns[pairs % len(campaigns)].tolist()
        return cls(list(zip(keys, (pairs // len(campaigns)).tolist(), strict=True)), places)

    def sums(self, amounts: Floats) -> Iterator[tuple[_Day, float]]:
        totals = np.bincount(self.of_candidates + 1, amounts, len(self.days) + 1)[1:]
        return zip(self.days, totals.tolist(), strict=True)

    def spread(self, values: list[float], default: float) -> Floats:
        """From a value for each day, one for each candidate."""
        return np.array([*values, default])[self.of_candidates]


class Ledger:
    """What the log shows of each campaign's day."""

    def __init__(self) -> None:
        self._first_day: int | None = None
        self._last_shown: dict[_Day, float] = {}
        self._spend: dict[_Day, float] = {}
        self._passed_over: Counter[_Day] = Counter()

    @property
    def has_budgets(self) -> bool:
        return bool(self._spend)

    def add(self, log: AuctionLog) -> None:
        if self._first_day is None and len(log.times):
            self._first_day = int(log.times[0]) // UNITS["d"]
        accounts = Accounts.of(log)
        last = np.zeros(len(accounts.days) + 1)
        times = log.times[log.requests.bids.requests()[log.shown]]
        np.maximum.at(last, accounts.of_candidates[log.shown], times)
        spends = accounts.sums(np.nan_to_num(log.prices) * log.labels)
        for (day, spend), time in zip(spends, last.tolist(), strict=False):
            self._last_shown[day] = max(time, self._last_shown.get(day, 0))
            self._spend[day] = spend + self._spend.get(day, 0)

    def maybe_spent(self, log: AuctionLog) -> NDArray[np.bool_]:
        """The losers whose campaigns were not shown again that day."""
        accounts = Accounts.of(log)
        last = accounts.spread([self._last_shown[day] for day in accounts.days], np.inf)
        return np.asarray((log.slots == LOST) & (log.times[log.requests.bids.requests()] >= last))

    def note_passed_over(self, log: AuctionLog, candidates: NDArray[np.bool_]) -> None:
        """They would have won, had they had any budget left."""
        self._passed_over.update(
            {d: int(n) for d, n in Accounts.of(log).sums(candidates.astype(float))}
        )

    def spent_earlier(self, log: AuctionLog, accounts: Accounts) -> Floats:
        """For each candidate. A log can start late in a day, and a campaign that then runs out on
        a small part of its budget must have spent the rest before.
        """
        seen = [
            self._spend[day]
            if day[1] == self._first_day and self._passed_over[day] >= _PASSED_OVER
            else np.inf
            for day in accounts.days
        ]
        spend = accounts.spread(seen, np.inf)
        return np.where(spend < log.budgets / 2, log.budgets - spend, 0)
