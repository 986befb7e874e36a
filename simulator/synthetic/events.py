"""The market's pages and clicks as an ad server would send them: a few late, and a few twice."""

import heapq
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from clickloop.config import AuctionConfig
from clickloop.events import CLICKS, PAGES
from serving.auction import LOST, Placement
from simulator.synthetic.market import Market, Traffic

INTERVAL = 100  # milliseconds from one request to the next

_CLICK_DELAY = 15_000  # the mean, in milliseconds
_LAG = 3000  # the most that a late event is held up
_LATE, _REPEATED = 0.05, 0.005


class Sent(NamedTuple):
    time: int  # when it is sent, which is no earlier than the event's own time
    number: int
    kind: int
    event: dict[str, Any]


class MarketEvents:
    def __init__(self, market: Market, config: AuctionConfig, start: int) -> None:
        """The first request is made at time `start`."""
        self._market = market
        self._config = config
        self._start = start
        self._numbers = itertools.count()

    def stream(self, requests: int) -> Iterator[Sent]:
        """The events of that many more requests, in the order in which they are sent."""
        pending: list[Sent] = []
        while requests:
            traffic = self._market.traffic(requests)
            requests -= len(traffic.users)
            for kind, event in self.events(traffic, self._market.serve(self._config, traffic)):
                chance, lag = self._market.random.random(2).tolist()
                delays = [int(lag * _LAG) if chance < _LATE else 0]
                for delay in delays + [_LAG] * (chance > 1 - _REPEATED):
                    sent = Sent(event["time"] + delay, next(self._numbers), kind, event)
                    heapq.heappush(pending, sent)
            now = self._start + (traffic.first + len(traffic.users)) * INTERVAL
            while pending and (pending[0].time < now or not requests):
                yield heapq.heappop(pending)

    def events(
        self, traffic: Traffic, placement: Placement
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each page, followed by its clicks."""
        random, starts = self._market.random, traffic.bids.starts.tolist()
        clicked = (random.random(len(traffic.ads)) < traffic.click_rates(placement.slots)).tolist()
        columns = (traffic.ads, traffic.bids.bids, traffic.bids.floors, placement.pctrs)
        ads = [
            self._market.describe(ad) | {"bid": bid, "floor": floor, "pctr": pctr}
            for ad, bid, floor, pctr in zip(*(column.tolist() for column in columns), strict=True)
        ]
        slots, prices = placement.slots.tolist(), placement.prices.round(5).tolist()
        for r, (user, topic) in enumerate(zip(traffic.users, traffic.topics, strict=True)):
            time, own = (
                self._start + (traffic.first + r) * INTERVAL,
                range(starts[r], starts[r + 1]),
            )
            shown = sorted((k for k in own if slots[k] != LOST), key=slots.__getitem__)
            ids = {"request_id": f"r{time}", "user_id": f"u{user}"}
            page = {
                "time": time,
                "context": self._market.context(user, topic),
                "ads": [ads[k] | {"slot": slots[k], "price": prices[k]} for k in shown],
                "candidates": [ads[k] for k in own if slots[k] == LOST],
            }
            yield PAGES, ids | page
            for k in shown:
                if clicked[k]:
                    delay = 1 + int(random.exponential(_CLICK_DELAY))
                    yield CLICKS, ids | {"ad_id": ads[k]["ad_id"], "time": time + delay}
