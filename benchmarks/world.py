"""A synthetic market's log, kept beside the truth about it, to check replay's estimates against."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from clickloop.config import AuctionConfig, Config, FeaturesConfig
from clickloop.events import PAGES
from clickloop.records import Auction
from clickloop.verdict import KPIS
from serving.auction import LOST, Floats, Ints, Placement
from simulator.synthetic.events import MarketEvents
from simulator.synthetic.market import SETTINGS, Market, Traffic
from stream.files.file_join import FileJoin
from stream.files.logs import Event

CONFIG = Config(
    features=FeaturesConfig(**tomllib.loads(SETTINGS)["features"]),
    auction=AuctionConfig(reserve=0.02, mainline_reserve=0.04),
)
STEP = 200  # requests in each `Traffic`


@dataclass
class World:
    traffic: list[Traffic]
    auctions: list[Auction]

    @classmethod
    def make(cls, seed: int, requests: int, change: Callable[[Any], Any] = dict) -> "World":
        """`change` may alter each page before it is logged."""
        market, traffic, events = Market(seed), [], []
        source = MarketEvents(market, CONFIG.auction, 1_700_000_000_000)
        for _ in range(requests // STEP):
            traffic.append(part := market.traffic(STEP))
            for kind, event in source.events(part, market.serve(CONFIG.auction, part)):
                data = msgspec.json.encode(change(event) if kind == PAGES else event)
                events.append(Event(event["time"], kind, "", data))
        return cls(traffic, list(FileJoin(CONFIG, print).run(sorted(events))))

    def between(self, start: int, end: int) -> "World":
        return World(self.traffic[start // STEP : end // STEP], self.auctions[start:end])

    def true_kpis(self, placement: Placement) -> dict[str, float]:
        return true_kpis(self.traffic, placement)


def true_kpis(traffic: list[Traffic], placement: Placement, mainline: int = 3) -> dict[str, float]:
    rates, shown = true_rates(traffic, placement.slots), placement.slots != LOST
    revenue, requests = rates @ placement.prices, sum(len(part.users) for part in traffic)
    totals = [1000 * revenue, rates.sum(), shown.sum(), (placement.slots[shown] < mainline).sum()]
    return dict(zip(KPIS, [*np.array(totals) / requests, revenue / rates.sum()], strict=True))


def true_rates(traffic: list[Traffic], slots: Ints) -> Floats:
    parts = zip(traffic, np.split(slots, len(traffic)), strict=True)
    return np.concatenate([part.click_rates(own) for part, own in parts])
