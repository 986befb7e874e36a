"""The market's users, calling the server and clicking on what it shows by their hidden tastes."""

import heapq
import http.client
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from clickloop.config import Config
from clickloop.errors import ClickloopError
from serving.auction import LOST, Placement
from serving.messages import RankedPage
from serving.ranker import Ranker
from simulator.synthetic.market import Market, Traffic
from simulator.synthetic.scoreboard import Round

_STEP = 250  # requests of distinct users
_GUESS = 0.05  # the one click rate that all ads are ranked by until there is a champion
_PATIENCE = 60.0  # seconds, with a server that does not answer

_encode, _decode_page = msgspec.json.Encoder().encode, msgspec.json.Decoder(RankedPage).decode


class Client:
    def __init__(self, config: Config) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.serve.host, config.serve.host)
        self._connection = http.client.HTTPConnection(host, config.serve.port, _PATIENCE)
        self._headers = (
            {"Authorization": f"Bearer {config.serve.token}"} if config.serve.token else {}
        )
        self._place = f"{host}:{config.serve.port}"

    def post(self, path: str, value: object) -> bytes:
        """Waits for a server that is away or busy."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                self._connection.request("POST", path, _encode(value), self._headers)
                response = self._connection.getresponse()
                if response.status == 200:
                    return response.read()
                fault, busy = response.read().decode(errors="replace"), response.status == 503
            except (OSError, http.client.HTTPException) as error:
                self._connection.close()
                fault, busy = f"{error}; is `clickloop serve` running?", True
            if not busy or time.monotonic() > deadline:
                raise ClickloopError(f"{path} at {self._place} failed: {fault}")
            time.sleep(0.2)


class LiveMarket:
    def __init__(
        self, config: Config, market: Market, post: Callable[[str, object], bytes]
    ) -> None:
        self._config, self._market, self._post = config, market, post
        self._clicks: list[tuple[float, str, str, str]] = []  # a heap, by when each is due
        self._longest_delay = min(config.join.window / 2, 30_000)  # milliseconds
        self.frozen: Ranker | None = None
        self.requests = 0

    def play(self, requests: int) -> Round:
        """The frozen model is asked in one step of four, and set beside what was served then."""
        revenue: dict[str, float] = defaultdict(float)
        models: Counter[str | None] = Counter()
        first = self.requests
        while (made := self.requests - first) < requests:
            traffic = self._market.traffic(min(_STEP, requests - made))
            asked = self._market.requests(traffic)
            frozen = self.frozen if made % (4 * _STEP) == 0 else None
            for ad in (ad for request in asked for ad in request["candidates"]):
                ad["pctr"] = _GUESS
            others = [frozen.rank(request)[0] for request in asked] if frozen else []
            pages = [self._ask(request) for request in asked]
            served = _placement(traffic, asked, pages)
            self._market.show(traffic, served)
            self._click(traffic, served, pages)
            revenue["served"] += (earned := traffic.revenue(served))
            revenue["perfect"] += traffic.revenue(traffic.perfect(self._config.auction))
            if others:
                revenue["frozen"] += traffic.revenue(_placement(traffic, asked, others))
                revenue["beside"] += earned
            models.update(page.model for page in pages)
            self.requests += len(pages)
        if beside := revenue.pop("beside", 0):
            revenue["frozen"] *= revenue["served"] / beside
        rpm = {name: 1000 * own / (self.requests - first) for name, own in revenue.items()}
        return Round(self.requests, models.most_common(1)[0][0], rpm)

    def finish(self) -> None:
        while self._clicks:
            time.sleep(0.05)
            self._send_clicks(1000 * time.time())

    def _ask(self, request: dict[str, Any]) -> RankedPage:
        self._send_clicks(1000 * time.time())
        return _decode_page(self._post("/rank", request))

    def _click(self, traffic: Traffic, served: Placement, pages: list[RankedPage]) -> None:
        random, requests = self._market.random, traffic.bids.requests()
        rates = traffic.click_rates(served.slots)
        for k in np.flatnonzero(random.random(len(rates)) < rates).tolist():
            page, ad = pages[requests[k]], self._market.describe(traffic.ads[k])
            click = page.request_id, page.user_id or "", ad["ad_id"]
            due = page.time + random.uniform(1, self._longest_delay)
            heapq.heappush(self._clicks, (due, *click))

    def _send_clicks(self, now: float) -> None:
        while self._clicks and self._clicks[0][0] <= now:
            due, request_id, user_id, ad_id = heapq.heappop(self._clicks)
            click = {"request_id": request_id, "user_id": user_id, "ad_id": ad_id, "time": int(due)}
            self._post("/click", click)


def _placement(traffic: Traffic, asked: list[Any], pages: list[RankedPage]) -> Placement:
    count = len(traffic.ads)
    placement = Placement(np.full(count, LOST), np.zeros(count), np.zeros(count))
    for start, request, page in zip(traffic.bids.starts.tolist(), asked, pages, strict=False):
        places = {ad["ad_id"]: k for k, ad in enumerate(request["candidates"], start)}
        for ad in page.ads:
            placement.slots[k := places[ad.ad_id]], placement.prices[k] = ad.slot, ad.price
    return placement
