"""All the auctions of one replay, and what can be known of them before any model is asked."""

from collections import Counter
from collections.abc import Iterable

import numba
import numpy as np
from numpy.typing import NDArray

from clickloop.config import AuctionConfig
from serving.auction import LOST, Floats, Ints
from simulator.auction_log import NONE, AuctionLog
from simulator.budgets import Ledger
from simulator.fidelity import rerun
from simulator.sheet import Sheet
from simulator.spool import Spool

_TABLE = 2**22  # places that ads and users are hashed into
_MOST_NAMES = 100_000
_NEAR = 100  # candidates just over a limit, past which some would be expected under it
_KNOWN = 0.5  # a column that most candidates have is logged, and the rest cannot be rebuilt


class Logbook:
    def __init__(self, config: AuctionConfig, logs: Iterable[AuctionLog]) -> None:
        self.config = config
        self.sheets: Spool[Sheet] = Spool(Sheet.take_changed)
        self.requests = self.unreadable = self.candidates = self.shown = self.clicks = 0
        self.by_versions = 0  # requests
        self.names: dict[int, str] = {}
        self.values: Counter[int] = Counter()  # requests with each
        self.campaigns: Counter[int] = Counter()  # showings of each
        self.slots = np.zeros(256, np.int64)  # showings in each
        self.highest_floor = 0.0
        self.most_on_a_page = self.ad_traits = 0
        self._margins = {name: np.zeros(2, np.int64) for name in ("floor", "reserve")}
        self.ledger = Ledger()
        self._logged: Counter[str] = Counter()
        self._showings, self._auctions = np.zeros((2, _TABLE), np.int32)  # of each ad
        users = np.zeros((_TABLE + 1, 2), np.float32)
        for log in logs:
            self._survey(log)
            requests = log.requests.bids.requests()[log.shown]
            ratios = _user_ratios(log.users % _TABLE, requests, log.labels[log.shown], users)
            self.sheets.append(Sheet(log, ratios))
        self.rerun_error = self._rerun_error()

    def has(self, column: str) -> bool:
        """One of "bid", "pctr", "shadow_pctr", "price" and "propensity"."""
        of = self.shown if column in ("price", "propensity") else self.candidates
        return self._logged[column] > _KNOWN * of

    @property
    def has_losers(self) -> bool:
        return self.candidates > self.shown

    def cut_off_at(self, limit: str) -> bool:
        """Whether candidates come right down to the "floor" or "reserve", and none below it."""
        under, near = self._margins[limit]
        return bool(not under and near >= _NEAR)

    def support(self, log: AuctionLog) -> Floats:
        """Each candidate's ad's showings on other pages, over the most that are hardly any."""
        others = self._showings[log.ads % _TABLE] - (log.slots != LOST)
        return np.asarray(others / self._few(log))

    def hardly_shown(self, log: AuctionLog) -> NDArray[np.bool_]:
        """For each candidate."""
        return np.asarray(self._showings[log.ads % _TABLE] < self._few(log))

    def _few(self, log: AuctionLog) -> Floats:
        """Under 3 showings, or under 30 and far less often than most ads win."""
        usual = self._auctions[log.ads % _TABLE] * (self.shown / max(1, self.candidates))
        return np.asarray((usual / 20).clip(3, 30))

    def _survey(self, log: AuctionLog) -> None:
        bids, shown = log.requests.bids, log.shown
        self.requests += len(log.times)
        self.unreadable += log.unreadable
        self.by_versions += log.by_versions
        self.candidates += len(log.ads)
        self.shown += len(shown)
        self.clicks += int(log.labels.sum())
        self.slots += np.bincount(log.slots[shown], minlength=256)
        self.highest_floor = max(self.highest_floor, bids.floors.max(initial=0))
        np.add.at(self._showings, log.ads[shown] % _TABLE, np.int32(1))
        np.add.at(self._auctions, log.ads % _TABLE, np.int32(1))
        self.ledger.add(log)
        self.ad_traits = max(self.ad_traits, log.traits.ads.shape[1])
        sizes = np.bincount(bids.requests()[shown])
        self.most_on_a_page = max(self.most_on_a_page, int(sizes.max(initial=0)))
        scores = bids.bids * log.pctrs[0] ** self.config.squash
        for name, amounts, limits in (
            ("floor", bids.bids, bids.floors),
            ("reserve", scores, self.config.reserve),
        ):
            self._margins[name] += [np.sum(amounts < share * limits) for share in (0.98, 1.1)]
        for column, numbers in (
            ("bid", bids.bids),
            ("pctr", log.pctrs[-1]),
            ("shadow_pctr", log.shadow_pctrs),
            ("price", log.prices[shown]),
            ("propensity", log.propensities[shown]),
        ):
            self._logged[column] += int(np.isfinite(numbers).sum())
        if len(self.names) < _MOST_NAMES:
            self.names |= log.names
        for counts, keys in ((self.values, log.values), (self.campaigns, log.campaigns[shown])):
            pairs = zip(*(a.tolist() for a in np.unique(keys, return_counts=True)), strict=True)
            counts.update({key: n for key, n in pairs if key == NONE or key in self.names})

    def _rerun_error(self) -> float | None:
        """The share of requests whose page or prices the logged scores do not give again."""
        if not (self.has("bid") and (self.has("pctr") or not self.has_losers)):
            return None
        differing = sum(
            rerun(self.config, sheet.log, self.ledger, self.has("pctr"), self.has_losers)
            for sheet in self.sheets
        )
        return differing / self.requests


@numba.njit(cache=True, nogil=True)
def _user_ratios(users: Ints, requests: Ints, labels: Ints, table: Floats) -> Floats:
    """The log of each request's user's earlier clicks, over those of a usual user."""
    ratios, k = np.empty(len(users)), 0
    for request in range(len(users)):
        user, every = table[users[request]], table[-1]
        ratios[request] = np.log((user[1] + 3) / (user[0] * (every[1] + 1) / (every[0] + 10) + 3))
        while k < len(requests) and requests[k] == request:
            user[0], user[1] = user[0] + 1, user[1] + labels[k]
            every[0], every[1] = every[0] + 1, every[1] + labels[k]
            k += 1
    return ratios
