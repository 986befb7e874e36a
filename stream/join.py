"""The join: pages and clicks in, labelled pages with their users' histories out.

Events wait in a buffer until event time passes them, and then apply in order: by time, pages
before clicks, then by request. A page stays open for its window. A click that finds no page waits
as long, in case it was stamped early. The caller says what time it is.
"""

import math
from bisect import insort
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any

from clickloop.config import JoinConfig
from clickloop.events import CLICKS, PAGES
from clickloop.records import Reject
from stream.arrivals import BUFFERED, DONE, HELD, Arrival, ClickArrival, PageArrival
from stream.buffer import Buffer, turn
from stream.history import Lists

_Key = tuple[str, str]  # user, request

_LATE = (
    "the page came after its window had closed: it was sent before, "
    "or more than join.window behind newer events"
)

_order = attrgetter("time", "request_id", "user_id")  # in which pages leave


class Join:
    """The caller empties `opened`, `finished`, `rejects` and `counts`, and saves `touched`."""

    def __init__(self, config: JoinConfig, histories: Lists[Any]) -> None:
        self._window = config.window
        self._excluded = {str(user_id) for user_id in config.exclude}
        self.histories = histories
        self.time = 0  # every event before it has had its turn
        self.closed = 0  # every page before it has left
        self.arrivals = 0
        self.buffer = Buffer()
        self.open: dict[_Key, PageArrival] = {}
        self.waiting: dict[_Key, dict[int, ClickArrival]] = {}
        self._in_turn: deque[PageArrival] = deque()  # pages that opened in the order they close in
        self._others: list[tuple[int, int, Arrival]] = []  # a heap of the rest, and waiting clicks
        self.opened: list[PageArrival] = []  # the latest of `_in_turn`
        self.finished: list[PageArrival] = []
        self.rejects: list[Reject] = []
        self.counts: Counter[str] = Counter()
        self.touched: dict[int, Arrival] = {}

    def add(self, kind: int, sifted: Iterable[Arrival | str]) -> Iterator[tuple[int, str]]:
        """Takes pages or clicks in, as it is iterated. Yields the place and the fault of each that
        cannot be used: one that is given as its fault, or a page that comes after its window.
        """
        excluded, touched, new = self._excluded, self.touched, self.buffer.new(kind)
        closed = self.closed if kind == PAGES else 0
        for place, arrival in enumerate(sifted):
            if isinstance(arrival, str):
                yield place, arrival
            elif excluded and arrival.user_id in excluded:
                self.counts["excluded"] += 1
            elif arrival.time < closed:
                yield place, _LATE
            else:
                self.arrivals = arrival.number = number = self.arrivals + 1
                touched[number] = arrival
                new.append(arrival)

    def advance(self, time: int, most: float = math.inf) -> bool:
        """Moves event time on. Returns false if it stopped early, at about `most` pages out."""
        time = max(time, self.time)
        due, open_, waiting, touched = self.buffer.take(time), self.open, self.waiting, self.touched
        show = self.histories.show
        for place, arrival in enumerate(due):
            key = (arrival.user_id, arrival.request_id)
            # Windows close in bulk, at the end, unless this event could tell the difference.
            known = key in open_ or (waiting and key in waiting)
            if known and not self._close(arrival.time - self._window, most):
                self.time = max(self.time, arrival.time)
                for later in due[place:]:
                    self.buffer.add(later)
                return False
            touched[arrival.number] = arrival
            if not isinstance(arrival, PageArrival):
                self._click(arrival, key)
            elif known and key in open_:
                self._finish(arrival, "repeated_pages")
            else:
                self._open(arrival, key)
                if key[0]:
                    arrival.past = show(arrival)
                if known:
                    for early in self._early_clicks(arrival, key):
                        if early.time < time:
                            insort(due, early, place + 1, key=turn)
                        else:
                            self.buffer.add(early)
        self.time = time
        return self._close(time - self._window, most)

    def drain(self, time: int, most: float = math.inf) -> bool:
        """Like `advance`, for when no event up to `time` is to come: its pages need not wait."""
        if not self.advance(time + 1, most):
            return False
        last = max((page.time for page in self.open.values() if page.time <= time), default=-1)
        if not self._close(last + 1, most):
            return False
        for click in [c for clicks in self.waiting.values() for c in clicks.values()]:
            if click.time <= time:
                self._give_up(click)
        return True

    def forget(self, users: Mapping[str, int]) -> None:
        """Drops users' histories, and each one's pending events up to a number of `arrivals`."""
        for user_id in users:
            self.histories.forget(user_id)
        doomed = [a for a in self.pending() if a.number <= users.get(a.user_id, 0)]
        for arrival in doomed:
            self._finish(arrival, "forgotten")
        if doomed:
            self.restore([arrival for arrival in self.pending() if arrival.stage != DONE])

    def pending(self) -> Iterator[Arrival]:
        """Every event that the join is not done with."""
        yield from (arrival for kind in (PAGES, CLICKS) for arrival in self.buffer.lane(kind))
        yield from self.open.values()
        yield from (click for clicks in self.waiting.values() for click in clicks.values())

    def page_times_after(self, time: int) -> Iterator[int]:
        """Of pending pages, at a cost that follows their number and not that of all open pages."""
        yield from (page.time for page in self.buffer.lane(PAGES) if page.time > time)
        earlier = 0  # in a row: pages are opened in order of time, but for the few that come late
        for page in reversed(self.open.values()):
            earlier = 0 if page.time > time else earlier + 1
            if earlier == 0:
                yield page.time
            elif earlier > 1000:
                return

    def restore(self, pending: Iterable[Arrival]) -> None:
        self.buffer, self.open, self.waiting = Buffer(), {}, {}
        self._in_turn, self._others, self.opened = deque(), [], []
        for arrival in sorted(pending, key=_order):
            if arrival.stage == BUFFERED:
                self.buffer.add(arrival)
            elif isinstance(arrival, PageArrival):
                self._open(arrival, (arrival.user_id, arrival.request_id))
            else:
                self._wait(arrival, (arrival.user_id, arrival.request_id))

    def _open(self, page: PageArrival, key: _Key) -> None:
        page.stage, self.open[key], queue = HELD, page, self._in_turn
        if not queue or queue[-1].time < page.time or _order(queue[-1]) < _order(page):
            queue.append(page)
            self.opened.append(page)
        else:
            heappush(self._others, (page.time, page.number, page))

    def _wait(self, click: ClickArrival, key: _Key) -> None:
        click.stage = HELD
        self.waiting.setdefault(key, {})[click.number] = click
        heappush(self._others, (click.time, click.number, click))

    def _early_clicks(self, page: PageArrival, key: _Key) -> Iterator[ClickArrival]:
        """Each takes the page's time, and with it a new turn: after that time's other pages."""
        for click in self.waiting.pop(key, {}).values():
            self.touched[click.number] = click
            if click.time >= page.time - self._window:
                click.time = max(click.time, page.time)
            click.stage = BUFFERED
            yield click

    def _click(self, click: ClickArrival, key: _Key) -> None:
        page = self.open.get(key)
        if page is None:
            self._wait(click, key)
        elif abs(click.time - page.time) > self._window:
            self._reject(click, "the click is more than join.window from its page")
        elif click.ad_id not in page.ad_ids:
            self._reject(click, "the click's ad is not on its page")
        elif page.labels[place := page.ad_ids.index(click.ad_id)]:
            self._finish(click, "repeated_clicks")
        else:
            page.labels = page.labels[:place] + b"\1" + page.labels[place + 1 :]
            self.touched[page.number] = page
            self._finish(click, "clicks")
            if page.user_id:
                self.histories.click(page, place, max(click.time, page.time))

    def _close(self, before: int, most: float) -> bool:
        queue, others, finished = self._in_turn, self._others, self.finished
        if not ((queue and queue[0].time < before) or others):
            self.closed = max(self.closed, before)
            return True
        end, first = before, len(finished)
        while queue and (time := queue[0].time) < before:
            if len(finished) >= most and (not finished or time > finished[-1].time):
                end = time
                break
            finished.append(queue.popleft())
        in_turn = len(finished)
        while others and others[0][0] < end:
            arrival = heappop(others)[2]
            if isinstance(arrival, PageArrival):
                finished.append(arrival)
            elif arrival.stage == HELD:
                self._give_up(arrival)
        if len(finished) > in_turn:
            finished[first:] = sorted(finished[first:], key=_order)
        for page in finished[first:]:
            del self.open[page.user_id, page.request_id]
        self.closed = max(self.closed, end)
        return end == before

    def _give_up(self, click: ClickArrival) -> None:
        key = (click.user_id, click.request_id)
        del self.waiting[key][click.number]
        if not self.waiting[key]:
            del self.waiting[key]
        self._reject(click, "no page with the click's request_id and user_id is within join.window")

    def _reject(self, click: ClickArrival, reason: str) -> None:
        click.stage = DONE
        self.touched[click.number] = click
        self.rejects.append(Reject(reason, click.origin, click.data))

    def _finish(self, arrival: Arrival, outcome: str) -> None:
        arrival.stage = DONE
        self.touched[arrival.number] = arrival
        self.counts[outcome] += 1
