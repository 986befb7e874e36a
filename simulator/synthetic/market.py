"""A synthetic ad market, in which every click's probability is known.

An ad's logit adds up its quality, the user's taste for its category, whether it answers the query,
two feature crosses, a slow drift and the user's fatigue. Its slot and the ads above it then count
against it. Pages are ranked by a rough incumbent model, which knows only quality and the query.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from clickloop.config import AuctionConfig
from serving.auction import LOST, Bids, Floats, Ints, Placement, in_page_order, run_auction
from trainer.logits import probabilities

SETTINGS = """\
[features]
context = { query = "text", device = "category", age = "category" }
ad = { category = "category", format = "category", price = "number" }
"""
"""The `clickloop.toml` that reads this market."""

_CATEGORIES = ("shoes", "phones", "flights", "loans", "games", "sofas", "bikes", "books")
_WORDS = ("cheap", "best", "new", "used", "buy", "local")
_DEVICES = ("ios", "android", "desktop")
_AGES = ("18-24", "25-34", "35-49", "50-64", "65+")
_FORMATS = ("text", "image", "video")

CAMPAIGNS = 20

_BASE = -2.9
_RELEVANCE = 1.0
_FATIGUE = -0.3  # for each ad of the category on the user's last page
_RIVALRY = -0.7  # beneath a top ad of the same category
_POSITION = -0.35  # for each slot down
_DRIFT = 0.4
_DRIFT_PERIOD = 200_000  # requests
_AD_TURNOVER = 1000  # requests between one new ad and the next


@dataclass
class Traffic:
    """Requests of distinct users. `ads`, `categories` and `logits` are for each candidate."""

    first: int  # how many requests came before
    users: Ints
    topics: Ints
    bids: Bids
    ads: Ints
    categories: Ints
    logits: Floats  # in the top slot
    parts: dict[str, Floats]  # that add up to them

    @staticmethod
    def handicap(slots: Any, beneath_a_rival: Any) -> Any:
        return _POSITION * slots + _RIVALRY * beneath_a_rival

    def click_rates(self, slots: Ints) -> Floats:
        """The truth, for any way of filling the pages."""
        shown, requests = in_page_order(self.bids, slots), self.bids.requests()
        top = shown[np.searchsorted(requests[shown], requests[shown])]
        rival = (self.categories[shown] == self.categories[top]) & (shown != top)
        rates = np.zeros(len(slots))
        rates[shown] = probabilities(self.logits[shown] + self.handicap(slots[shown], rival))
        return rates

    def revenue(self, placement: Placement) -> float:
        return float(self.click_rates(placement.slots) @ placement.prices)

    def perfect(self, config: AuctionConfig) -> Placement:
        """The pages of a model that knows the truth, in as many passes as the auction has."""

        def score(slots: Ints) -> Floats:
            shown, requests = in_page_order(self.bids, slots)[::-1], self.bids.requests()
            tops = np.full(len(self.users), -1)
            tops[requests[shown]] = self.categories[shown]
            logits = self.logits + self.handicap(0, self.categories == tops[requests])
            return probabilities(logits[slots == LOST])

        return run_auction(config, self.bids, score, config.passes)


class Market:
    def __init__(
        self,
        seed: int = 0,
        users: int = 2000,
        ads: int = 200,
        candidates: int = 10,
        duds: float = 0,
    ) -> None:
        """`ads` are live at any time, and a request has `candidates` of them.

        A share `duds` of them are hardly ever clicked.
        """
        random = self.random = np.random.default_rng(seed)
        categories = len(_CATEGORIES)
        self._candidates = candidates
        self._duds = duds
        self._activity = random.lognormal(0, 0.7, users)
        self._devices = random.integers(len(_DEVICES), size=users)
        self._ages = random.integers(len(_AGES), size=users)
        self._tastes = random.normal(0, 0.5, (users, categories))
        self._last_page = np.zeros((users, categories))
        self._age_by_category = random.normal(0, 0.6, (len(_AGES), categories))
        self._device_by_format = random.normal(0, 0.5, (len(_DEVICES), len(_FORMATS)))
        self._phases = random.uniform(0, 2 * np.pi, categories)
        self._live = ads
        self._catalogue = self._new_ads(ads)
        self._requests = 0
        self.describe = functools.lru_cache(8192)(self._describe)

    def shift_tastes(self) -> None:
        """Each age takes to other categories, and each device to other formats."""
        self._age_by_category = np.roll(self._age_by_category, len(_CATEGORIES) // 2, 1)
        self._device_by_format = np.roll(self._device_by_format, 1, 1)

    def _new_ads(self, count: int) -> Any:
        random = self.random
        quality = random.normal(0, 0.5, count)
        if self._duds:
            quality -= 3 * (random.random(count) < self._duds)
        columns = {
            "category": random.integers(len(_CATEGORIES), size=count),
            "format": random.integers(len(_FORMATS), size=count),
            "price": np.exp(3.5 - quality + random.normal(0, 0.7, count)).round(2),
            "quality": quality,
            "reputation": quality + random.normal(0, 0.3, count),  # as the incumbent has it
            "bid": random.lognormal(-0.3, 0.35, count),
        }
        return np.rec.fromarrays(columns.values(), [(k, v.dtype) for k, v in columns.items()])

    def traffic(self, most: int) -> Traffic:
        """The next requests: `most`, or as many as a tenth of the users make."""
        random, first, activity = self.random, self._requests, self._activity
        count = min(most, max(1, len(activity) // 10))
        self._requests += count
        oldest = first // _AD_TURNOVER
        if oldest + self._live > len(self._catalogue):
            self._catalogue = np.concatenate([self._catalogue, self._new_ads(self._live)])
        users = random.choice(len(activity), count, replace=False, p=activity / activity.sum())
        topics = (self._tastes[users] + random.gumbel(size=self._tastes[users].shape)).argmax(1)
        drawn = random.random((count, self._live)).argsort(1)[:, : self._candidates]
        numbers = oldest + np.sort(drawn).ravel()
        ads = self._catalogue[numbers]
        bids = Bids(
            np.arange(count + 1) * self._candidates,
            (ads["bid"] * random.lognormal(0, 0.15, len(ads))).round(3),
            np.full(len(ads), 0.05),
        )
        user, category = users[bids.requests()], ads["category"]
        parts = {
            "quality": _BASE + ads["quality"],
            "taste": self._tastes[user, category],
            "relevance": _RELEVANCE * (category == topics[bids.requests()]),
            "age": self._age_by_category[self._ages[user], category],
            "device": self._device_by_format[self._devices[user], ads["format"]],
            "drift": _DRIFT * np.sin(2 * np.pi * first / _DRIFT_PERIOD + self._phases[category]),
            "fatigue": _FATIGUE * self._last_page[user, category],
        }
        return Traffic(
            first, users, topics, bids, numbers, category, np.sum([*parts.values()], 0), parts
        )

    def serve(self, config: AuctionConfig, traffic: Traffic) -> Placement:
        """The incumbent's pages, which the users then tire of."""
        requests = traffic.bids.requests()
        relevant = traffic.categories == traffic.topics[requests]
        guesses = _BASE + self._catalogue[traffic.ads]["reputation"] + _RELEVANCE * relevant
        pctrs = probabilities(guesses + self.random.normal(0, 0.3, len(guesses))).round(5)
        placement = run_auction(config, traffic.bids, lambda _: pctrs)
        self.show(traffic, placement)
        return placement

    def show(self, traffic: Traffic, placement: Placement) -> None:
        requests = traffic.bids.requests()
        shown = placement.slots != LOST
        self._last_page[traffic.users] = 0
        np.add.at(self._last_page, (traffic.users[requests[shown]], traffic.categories[shown]), 1)

    def requests(self, traffic: Traffic) -> list[dict[str, Any]]:
        """As `/rank` takes them."""
        columns = (traffic.ads.tolist(), traffic.bids.bids.tolist(), traffic.bids.floors.tolist())
        ads = [
            self.describe(ad) | {"bid": bid, "floor": floor}
            for ad, bid, floor in zip(*columns, strict=True)
        ]
        users, starts = traffic.users.tolist(), traffic.bids.starts.tolist()
        return [
            {
                "user_id": f"u{user}",
                "context": self.context(user, topic),
                "candidates": ads[starts[r] : starts[r + 1]],
            }
            for r, (user, topic) in enumerate(zip(users, traffic.topics.tolist(), strict=True))
        ]

    def context(self, user: int, topic: int) -> dict[str, str]:
        return {
            "query": f"{_WORDS[self.random.integers(len(_WORDS))]} {_CATEGORIES[topic]}",
            "device": _DEVICES[self._devices[user]],
            "age": _AGES[self._ages[user]],
        }

    def _describe(self, ad: int) -> dict[str, Any]:
        """Ids sort as their numbers do, as the auction's ties need."""
        category, format_, price = self._catalogue[ad].item()[:3]
        features = {"category": _CATEGORIES[category], "format": _FORMATS[format_], "price": price}
        return {"ad_id": f"ad{ad:06}", "campaign": f"c{ad % CAMPAIGNS}", "features": features}
