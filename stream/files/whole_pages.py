"""Puts the rows of one request together as a page, and turns its labels into clicks."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import Any

import msgspec

from clickloop.config import Config
from clickloop.errors import BadRecord
from clickloop.events import CLICKS, PAGES
from clickloop.records import Reject
from clickloop.sifting import sift
from stream.arrivals import Arrival, ClickArrival, PageArrival
from stream.files.hashed import FileAdHasher
from stream.files.stage import PART, Staged
from stream.files.written import decode_event
from stream.intake import Intake

_TOGETHER = 512  # pages that are checked in one go

_encode, _decode_labels = msgspec.json.encode, msgspec.json.decode


class Event(msgspec.Struct, order=True, gc=False):
    time: int
    kind: int
    origin: str
    data: bytes  # JSON
    checked: Arrival | None = None  # what the join would make of it, where that is known


class WholePages:
    """Whatever the join would refuse is refused here, so that each reject is one row."""

    def __init__(self, config: Config, reject: Callable[[Reject], None]) -> None:
        self._window = config.join.window
        self._intake = Intake(config, "json", FileAdHasher)
        self._reject = reject
        self.repeated_rows = 0

    def grouped(self, rows: Iterable[Staged]) -> Iterator[list[Staged]]:
        """A page has the time of its first row, and takes others for as long as its window."""
        queue: OrderedDict[object, list[Staged]] = OrderedDict()
        for number, row in enumerate(rows):
            while queue and next(iter(queue.values()))[0].time < row.time - self._window:
                yield queue.popitem(last=False)[1]
            key = number if row.kind == CLICKS else (row.user_id, row.request_id)
            queue.setdefault(key, []).append(row)
        while queue:
            yield queue.popitem(last=False)[1]

    def of_many(self, groups: Iterable[list[Staged]]) -> Iterator[Event]:
        return chain.from_iterable(map(self.events, batched(groups, _TOGETHER)))

    def events(self, groups: Sequence[list[Staged]]) -> list[Event]:
        """Each group is a click, or the rows of one page."""
        doubtful = [(rows[0], rows) for rows in groups if len(rows) > 1 or rows[0].clicked]
        merged, events = iter(sift(self._merged, doubtful)), []
        for rows in groups:
            first = rows[0]
            if len(rows) == 1 and not first.clicked:
                kind = CLICKS if first.kind == CLICKS else PAGES
                events.append(Event(first.time, kind, first.origin, first.data))
            else:
                own = next(merged)
                events += self._salvaged(rows) if isinstance(own, Exception) else own
        return events

    def _salvaged(self, rows: list[Staged]) -> list[Event]:
        sound = [row for row in rows if self._is_sound(row)]
        try:
            return self._merged([(rows[0], sound)])[0] if sound else []
        except BadRecord as error:
            for row in sound:
                reason = f"with the other rows of its request_id, it makes no page: {error}"
                self._reject(Reject(reason, row.origin, row.data))
            return []

    def _is_sound(self, row: Staged) -> bool:
        try:
            self._intake.page(row.data)
        except BadRecord as error:
            self._reject(Reject(str(error), row.origin, row.data))
            return False
        return True

    def _merged(self, groups: list[tuple[Staged, list[Staged]]]) -> list[list[Event]]:
        """From each request's first row and the rows to use, its page and its clicks."""
        pages = [_page(first, rows) for first, rows in groups]
        checked = self._intake.pages([data for data, _ in pages])
        self.repeated_rows += sum(repeats for _, repeats in pages)
        return [
            [Event(first.time, PAGES, rows[0].origin, data, page), *_clicks(page, rows)]
            for (first, rows), (data, _), page in zip(groups, pages, checked, strict=True)
        ]


def _page(first: Staged, rows: list[Staged]) -> tuple[bytes, int]:
    """With the number of rows that add nothing to it."""
    if len(rows) == 1 and rows[0] is first:
        return first.data, 0
    page: dict[str, Any] = decode_event(rows[0].data) | {"time": first.time}
    if rows[0].kind != PART:
        return _encode(page), len(rows) - 1
    ads: dict[str, Any] = {}
    for ad in (decode_event(row.data)["ads"][0] for row in rows if row.kind == PART):
        ads.setdefault(str(ad["ad_id"]), ad)
    page["ads"] = list(ads.values())
    if all(ad.get("slot") is not None for ad in page["ads"]):
        page["ads"].sort(key=lambda ad: ad["slot"])
    return _encode(page), len(rows) - len(ads)


def _clicks(page: PageArrival, rows: list[Staged]) -> Iterator[Event]:
    labelled = {ad_id for row in rows if row.clicked for ad_id in _decode_labels(row.clicked)}
    time, request_id, user_id, origin = page.time, page.request_id, page.user_id, rows[0].origin
    for ad_id in filter(labelled.__contains__, dict.fromkeys(page.ad_ids)):
        click = {"request_id": request_id, "user_id": user_id or None, "time": time, "ad_id": ad_id}
        checked = ClickArrival(time, request_id, user_id, ad_id, data := _encode(click), origin)
        yield Event(time, CLICKS, origin, data, checked)
