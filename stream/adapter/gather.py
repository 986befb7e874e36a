"""Puts events in time order and a page's ads together, and completes each click from its page.

The caller says what time it is. A page is remembered for its window after it has left, for the
sake of its clicks and of any ad that comes too late.
"""

import itertools
from collections import Counter
from collections.abc import Mapping
from heapq import heappop, heappush
from typing import NamedTuple

import msgspec

from clickloop.config import Config
from clickloop.events import CLICKS, PAGES, partition_key
from clickloop.records import Reject, Write
from stream.adapter.ledger import Ledger
from stream.files.stage import PART, Staged
from stream.files.whole_pages import WholePages


class Held(msgspec.Struct, array_like=True, tag="held/1", order=True, gc=False):
    """An event that has yet to leave. They leave in the order of these fields."""

    turn: int  # its time or, for an ad that was written late, the time when it was
    kind: int
    number: int
    time: int
    request_id: str
    user_id: str
    ad_ids: tuple[str, ...]  # empty for a click that names none
    clicked: tuple[str, ...]  # those that its own labels say were
    partial: bool  # whether other records may hold more of its page
    origin: str
    data: bytes  # JSON, and empty once it has been dealt with

    def staged(self) -> Staged:
        labels = msgspec.json.encode(self.clicked) if self.clicked else b""
        kind = PART if self.partial else self.kind
        return Staged(
            self.time, kind, self.request_id, self.user_id, self.origin, self.data, labels
        )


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

    def __init__(self, config: Config, stored: Mapping[bytes, bytes]) -> None:
        self._window, self._gather = config.join.window, config.adapter.gather
        self._whole = WholePages(config, lambda reject: self.rejects.append(reject))
        self._held: Ledger[Held] = Ledger("held")
        self._sent: Ledger[_Sent] = Ledger("sent")
        self.queue: list[Held] = []  # a heap
        self._parts: dict[tuple[str, str], list[Held]] = {}  # by request and user
        self.pages: dict[str, dict[str, _Sent]] = {}  # by request, then by user
        self._pages_by_time: list[_Sent] = []  # a heap
        self.strays: dict[str, dict[int, Held]] = {}  # clicks that wait for their page, by request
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
                self._page([held])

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
        if not (sent := self._twin(first)):
            self._page(sorted(parts, key=lambda part: (part.time, part.number)))
            return
        for part in parts:
            if part.ad_ids[0] not in sent.ad_ids:
                self._reject(part, "the ad came after its page had left: raise adapter.gather")
                continue
            if part.clicked:  # its first showing may not have been
                click: dict[str, object] = {
                    "request_id": part.request_id,
                    "user_id": part.user_id or None,
                }
                click |= {"time": sent.time, "ad_id": part.ad_ids[0]}
                self._send(CLICKS, part, msgspec.json.encode(click))
            self.counts["repeats"] += 1
            self._finish(part)

    def _page(self, rows: list[Held]) -> None:
        page, whole = rows[0], self._whole
        events = whole.events([[row.staged() for row in rows]])
        self.counts["repeats"] += whole.repeated_rows
        whole.repeated_rows = 0
        for row in rows:
            self._finish(row)
        for event in events:
            self._send(event.kind, page, event.data)
        if events and not self._twin(page):
            ad_ids = tuple(dict.fromkeys(ad_id for row in rows for ad_id in row.ad_ids))
            self._sent.add(sent := _Sent(page.time, 0, page.request_id, page.user_id, ad_ids))
            self._remember(sent)
            for click in self.strays.pop(page.request_id, {}).values():
                click.turn = page.time
                heappush(self.queue, click)

    def _click(self, click: Held) -> None:
        if click.user_id and click.ad_ids:
            self._send(CLICKS, click, click.data)
            self._finish(click)
            return
        near = (
            page
            for page in self.pages.get(click.request_id, {}).values()
            if abs(page.time - click.time) <= self._window and click.user_id in ("", page.user_id)
        )
        match list(itertools.islice(near, 2)):
            case []:
                self.strays.setdefault(click.request_id, {})[click.number] = click
                heappush(self._strays_by_time, (click.time, click.number, click.request_id))
            case [page] if not click.ad_ids and len(page.ad_ids) != 1:
                self._reject(click, f"the click names no ad, and its page has {len(page.ad_ids)}")
            case [page]:
                found = {
                    "user_id": page.user_id or None,
                    "ad_id": (click.ad_ids or page.ad_ids)[0],
                    "time": max(click.time, page.time),  # as the join would make it
                }
                self._send(
                    CLICKS, page, msgspec.json.encode(msgspec.json.decode(click.data) | found)
                )
                self._finish(click)
            case _:
                self._reject(click, "the click has no user, and two users have its request_id")

    def _send(self, kind: int, page: Held | _Sent, data: bytes) -> None:
        self.ready.append(Ready(kind, partition_key(page.user_id, page.request_id), data))
        self.counts["pages" if kind == PAGES else "clicks"] += 1

    def _reject(self, held: Held, reason: str) -> None:
        self.rejects.append(Reject(reason, held.origin, held.data))
        self._finish(held)

    def _finish(self, held: Held) -> None:
        self._held.drop(held)
        held.data = b""
