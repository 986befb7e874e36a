"""Puts events in time order, a page's ads together, and a user on each click that has none.

The caller says what time it is. A page is remembered for its window after it has left, for the
sake of its clicks and of any ad that comes too late.
"""

import itertools
from collections import Counter
from collections.abc import Mapping
from heapq import heappop, heappush
from typing import NamedTuple

import msgspec

from clickloop.errors import BadRecord
from clickloop.events import CLICKS, Decoder, Impression, partition_key
from clickloop.records import Reject, Write
from stream.adapter.ledger import Ledger

_check_page = Decoder(Impression, "json")


class Held(msgspec.Struct, array_like=True, tag="held/1", order=True, gc=False):
    """An event that has yet to leave. They leave in the order of these fields."""

    turn: int  # its time or, for an ad that was written late, the time when it was
    kind: int
    number: int
    time: int
    request_id: str
    user_id: str
    ad_ids: tuple[str, ...]
    partial: bool  # whether other records may hold more of its page
    origin: str
    data: bytes  # JSON, and empty once it has been dealt with


class _Sent(msgspec.Struct, array_like=True, tag="sent/1", order=True, gc=False):
    time: int
    number: int
    request_id: str
    user_id: str
    ad_ids: tuple[str, ...]


class Ready(NamedTuple):
    kind: int
    key: bytes
    data: bytes  # JSON


class Gatherer:
    """The caller empties `ready`, `rejects` and `counts` at each checkpoint."""

    def __init__(self, window: int, gather: int, stored: Mapping[bytes, bytes]) -> None:
        self._window, self._gather = window, gather
        self._held: Ledger[Held] = Ledger("held")
        self._sent: Ledger[_Sent] = Ledger("sent")
        self.queue: list[Held] = []  # a heap
        self._parts: dict[tuple[str, str], list[Held]] = {}  # by request and user
        self.pages: dict[str, dict[str, _Sent]] = {}  # by request, then by user
        self._pages_by_time: list[_Sent] = []  # a heap
        self.strays: dict[str, dict[int, Held]] = {}  # clicks with no user and no page, by request
        self._strays_by_time: list[tuple[int, int, str]] = []  # a heap
        self.ready: list[Ready] = []
        self.rejects: list[Reject] = []
        self.counts: Counter[str] = Counter()
        for held in self._held.restore(Held, stored):
            self._enqueue(held)
        for sent in self._sent.restore(_Sent, stored):
            self._remember(sent)

    def add(self, held: Held) -> None:
        self._held.add(held)
        self._enqueue(held)

    def release(self, time: float) -> None:
        """Lets events before `time` go, as far as a page that may still get more ads."""
        queue = self.queue
        while queue:
            held = queue[0]
            if held.data and held.turn + self._gather * held.partial >= time:
                return
            heappop(queue)
            if not held.data:
                continue
            if held.kind == CLICKS:
                self._click(held)
            elif held.partial:
                self._part(held)
            else:
                self._page(held, held.data, held.ad_ids)
                self._finish(held)

    def expire(self, pages_time: float, clicks_time: float) -> None:
        """Takes the times before which no page, and no click, is still to be added."""
        if self.queue:
            front = self.queue[0].turn
            pages_time, clicks_time = min(pages_time, front), min(clicks_time, front)
        while self._pages_by_time and self._pages_by_time[0].time + self._window < clicks_time:
            self._sent.drop(sent := heappop(self._pages_by_time))
            users = self.pages.get(sent.request_id, {})
            if users.get(sent.user_id) is sent:
                del users[sent.user_id]
                if not users:
                    del self.pages[sent.request_id]
        while self._strays_by_time and self._strays_by_time[0][0] + self._window < pages_time:
            _, number, request_id = heappop(self._strays_by_time)
            if click := self.strays.get(request_id, {}).pop(number, None):
                self._reject(click, "no page with the click's request_id is within join.window")
                if not self.strays[request_id]:
                    del self.strays[request_id]

    def checkpoint(self) -> list[Write]:
        return self._held.checkpoint() + self._sent.checkpoint()

    def _enqueue(self, held: Held) -> None:
        heappush(self.queue, held)
        if held.partial:
            self._parts.setdefault((held.request_id, held.user_id), []).append(held)

    def _remember(self, sent: _Sent) -> None:
        self.pages.setdefault(sent.request_id, {})[sent.user_id] = sent
        heappush(self._pages_by_time, sent)

    def _twin(self, page: Held) -> _Sent | None:
        sent = self.pages.get(page.request_id, {}).get(page.user_id)
        return sent if sent and abs(page.time - sent.time) <= self._window else None

    def _part(self, first: Held) -> None:
        key, parts = (first.request_id, first.user_id), []
        for part in self._parts.pop(key):
            if abs(part.time - first.time) <= self._window:
                parts.append(part)
            else:
                self._parts.setdefault(key, []).append(part)
        if sent := self._twin(first):
            for part in parts:
                if part.ad_ids[0] in sent.ad_ids:
                    self.counts["repeats"] += 1
                    self._finish(part)
                else:
                    self._reject(part, "the ad came after its page had left: raise adapter.gather")
            return
        parts.sort(key=lambda part: (part.time, part.number))
        distinct: dict[str, Held] = {}
        for part in parts:
            distinct.setdefault(part.ad_ids[0], part)
        try:
            data = _whole_page([part.data for part in distinct.values()])
        except BadRecord as error:
            for part in parts:
                self._reject(part, f"with the other ads of its page: {error}")
            return
        self._page(parts[0], data, tuple(distinct))
        self.counts["repeats"] += len(parts) - len(distinct)
        for part in parts:
            self._finish(part)

    def _page(self, page: Held, data: bytes, ad_ids: tuple[str, ...]) -> None:
        self.ready.append(Ready(page.kind, partition_key(page.user_id, page.request_id), data))
        self.counts["pages"] += 1
        if not self._twin(page):
            self._sent.add(sent := _Sent(page.time, 0, page.request_id, page.user_id, ad_ids))
            self._remember(sent)
        for click in self.strays.pop(page.request_id, {}).values():
            click.turn = page.time
            heappush(self.queue, click)

    def _click(self, click: Held) -> None:
        user_id, data = click.user_id, click.data
        if not user_id:
            pages = self.pages.get(click.request_id, {}).values()
            near = (page for page in pages if abs(page.time - click.time) <= self._window)
            match list(itertools.islice(near, 2)):
                case []:
                    self.strays.setdefault(click.request_id, {})[click.number] = click
                    heappush(self._strays_by_time, (click.time, click.number, click.request_id))
                    return
                case [page]:  # the join, too, gives an early click its page's time
                    user_id, time = page.user_id, max(click.time, page.time)
                    found = {"user_id": user_id or None, "time": time}
                    data = msgspec.json.encode(msgspec.json.decode(data) | found)
                case _:
                    self._reject(click, "the click has no user, and two users have its request_id")
                    return
        self.ready.append(Ready(CLICKS, partition_key(user_id, click.request_id), data))
        self.counts["clicks"] += 1
        self._finish(click)

    def _reject(self, held: Held, reason: str) -> None:
        self.rejects.append(Reject(reason, held.origin, held.data))
        self._finish(held)

    def _finish(self, held: Held) -> None:
        self._held.drop(held)
        held.data = b""


def _whole_page(parts: list[bytes]) -> bytes:
    """The first part's page with every part's ad, by slot if all have one."""
    if len(parts) == 1:
        return parts[0]
    pages = [msgspec.json.decode(part) for part in parts]
    ads = [page["ads"][0] for page in pages]
    if all(ad.get("slot") is not None for ad in ads):
        ads.sort(key=lambda ad: ad["slot"])
    _check_page(data := msgspec.json.encode(pages[0] | {"ads": ads}))
    return data
