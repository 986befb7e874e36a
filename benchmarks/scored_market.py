"""A market's log as arrays, served by a stand-in model that errs in lasting ways, as real ones do.

Its challengers are of five kinds. Each is the truth's parts that it knows, with errors for each ad
and for each user and category.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.peers import plain_auction
from benchmarks.world import CONFIG, STEP, true_kpis, true_rates
from clickloop.config import AuctionConfig
from clickloop.duration import UNITS
from serving.auction import LOST, Bids, Floats, Ints, Placement, in_page_order, run_auction
from simulator.auction_log import AuctionLog, key_of
from simulator.requests import Requests
from simulator.settings import Setting
from simulator.synthetic.market import CAMPAIGNS, Market, Traffic
from simulator.traits import Traits
from trainer.logits import probabilities

KINDS = ("more_data", "better_features", "overfit", "noisy", "forgot_bad_ads")
_START, _INTERVAL = 19_700 * UNITS["d"], 2000
_NAMES = [f"c{n}" for n in range(CAMPAIGNS)]
_KEYS = np.array(list(map(key_of, _NAMES)))


class StandIns:
    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng([seed, 1])
        self._of_ads = self._random.normal(size=(3, 2**13))
        self._of_users = self._random.normal(size=(3, 2000, 8))

    def pctrs(self, traffic: Traffic) -> dict[str, Floats]:
        parts, users = traffic.parts, traffic.users[traffic.bids.requests()]
        ad, user = self._of_ads[:, traffic.ads], self._of_users[:, users, traffic.categories]
        known = parts["quality"] + parts["relevance"] + parts["age"] + 0.2 * ad[0] + 0.15 * user[0]
        fresher = known + 0.06 * (ad[1] - 0.3 * ad[0]) + 0.04 * (user[1] - 0.3 * user[0])
        logits = {
            "champion": known,
            "more_data": fresher,
            "better_features": known + parts["device"] + 0.5 * parts["taste"],
            "overfit": known + 0.15 * parts["taste"] + 0.3 * ad[2] + 0.45 * user[2] - 0.1,
            "noisy": known + self._random.normal(-0.12, 0.5, len(known)),
            "forgot_bad_ads": known + 3 * (parts["quality"] < -4.6),
        }
        return {name: probabilities(own) for name, own in logits.items()}


@dataclass
class ScoredMarket:
    traffic: list[Traffic]
    bids: Bids
    pctrs: dict[str, Floats]
    budgets: Floats
    served: Placement
    labels: Ints

    @classmethod
    def make(cls, seed: int, requests: int, budgets: bool = False) -> "ScoredMarket":
        """With `budgets`, half of the campaigns run out on most days."""
        market, models = Market(seed, ads=(200, 600)[seed % 2], duds=0.12), StandIns(seed)
        traffic, scores = [], []
        for _ in range(requests // STEP):
            traffic.append(part := market.traffic(STEP))
            scores.append(models.pctrs(part))
            market.show(
                part, run_auction(CONFIG.auction, part.bids, lambda _: scores[-1]["champion"])
            )
        amounts = (np.concatenate([part.bids[k] for part in traffic]) for k in (1, 2))
        bids = Bids(np.arange(requests + 1) * traffic[0].bids.starts[1], *amounts)
        pctrs = {name: np.concatenate([own[name] for own in scores]) for name in scores[0]}
        made = cls(traffic, bids, pctrs, np.full(len(bids.bids), np.nan), None, None)
        made.served = made.truly(Setting())
        if budgets:
            revenue = true_rates(traffic, made.served.slots) * made.served.prices
            days = max(1, requests * _INTERVAL / UNITS["d"])
            limits = 0.7 * np.bincount(made.campaigns, revenue) / days
            made.budgets = np.where(np.arange(CAMPAIGNS) % 2, limits, np.nan)[made.campaigns]
            made.served = made.truly(Setting())
        rates = true_rates(traffic, made.served.slots)
        made.labels = (market.random.random(len(rates)) < rates).astype(np.int64)
        return made

    @property
    def ads(self) -> Ints:
        return np.concatenate([part.ads for part in self.traffic])

    @property
    def campaigns(self) -> Ints:
        return self.ads % CAMPAIGNS

    def truly(self, setting: Setting, model: str = "champion") -> Placement:
        config, amounts = setting.auction(CONFIG.auction), {}
        for name, logged in (
            ("bid", self.bids.bids),
            ("floor", self.bids.floors),
            ("budget", self.budgets),
        ):
            amounts[name] = logged
            for campaign, value in setting.amounts(name):
                own = self.campaigns == _NAMES.index(campaign) if campaign else True
                amounts[name] = np.where(own, value.of(logged), amounts[name])
        bids, pctrs = Bids(self.bids.starts, amounts["bid"], amounts["floor"]), self.pctrs[model]
        if np.isnan(self.budgets).all():
            return run_auction(config, bids, lambda _: pctrs)
        return self._with_budgets(config, bids, pctrs, amounts["budget"])

    def true_kpis(self, setting: Setting, model: str = "champion") -> dict[str, float]:
        mainline = setting.auction(CONFIG.auction).mainline_slots
        return true_kpis(self.traffic, self.truly(setting, model), mainline)

    def offers(
        self, bids: Bids, pctrs: Floats, budgets: Floats
    ) -> list[Sequence[plain_auction.Offer]]:
        accounts = bids.requests() * _INTERVAL // UNITS["d"] * CAMPAIGNS + self.campaigns
        columns = (
            np.arange(len(pctrs)),
            *bids[1:],
            pctrs,
            accounts,
            np.nan_to_num(budgets, nan=math.inf),
        )
        offers = list(map(plain_auction.Offer, *(column.tolist() for column in columns)))
        return [offers[start:end] for start, end in zip(bids.starts, bids.starts[1:], strict=False)]

    def _with_budgets(
        self, config: AuctionConfig, bids: Bids, pctrs: Floats, budgets: Floats
    ) -> Placement:
        logits, categories = (
            np.concatenate([getattr(part, name) for part in self.traffic]).tolist()
            for name in ("logits", "categories")
        )

        def rate(k: int, slot: int, top: int) -> float:
            rival = k != top and categories[k] == categories[top]
            return 1 / (1 + math.exp(-logits[k] - Traffic.handicap(slot, rival)))

        placement = Placement(np.full(len(pctrs), LOST), np.zeros(len(pctrs)), pctrs)
        for shown in plain_auction.pages(config, self.offers(bids, pctrs, budgets), rate):
            placement.slots[shown.number], placement.prices[shown.number] = shown.slot, shown.price
        return placement

    def logs(self, shadow: str = "champion", later: int = 0) -> Iterator[AuctionLog]:
        """As they would be rebuilt, with a shadow model's scores, and some requests later."""
        ads, users = self.ads, np.concatenate([part.users for part in self.traffic])
        for first in range(0, len(users), 2000):
            starts = self.bids.starts[first : first + 2001]
            own, count = slice(starts[0], starts[-1]), len(starts) - 1
            bids = Bids(
                starts - starts[0], self.bids.bids[own].copy(), self.bids.floors[own].copy()
            )
            slots = self.served.slots[own]
            yield AuctionLog(
                Requests(bids, [], [], [], []),
                0,
                in_page_order(bids, slots),
                _START + (later + first + np.arange(count)) * _INTERVAL,
                users[first : first + count],
                np.zeros(count, np.int64),
                ads[own],
                _KEYS[ads[own] % CAMPAIGNS],
                slots,
                self.labels[own],
                np.where(slots == LOST, np.nan, self.served.prices[own]),
                self.budgets[own],
                np.full(len(slots), np.nan),
                self.pctrs[shadow][own],
                self.pctrs["champion"][None, own],
                Traits.none(count, len(slots)),
                dict(zip(_KEYS.tolist(), _NAMES, strict=True)),
            )
