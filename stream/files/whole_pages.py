"""Puts the rows of one request together as a page, and turns its labels into clicks."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from clickloop.config import Config
from clickloop.errors import BadRecord
from clickloop.events import CLICKS, PAGES
from clickloop.records import Reject
from stream.arrivals import PageArrival
from stream.files.stage import PART, Staged
from stream.intake import Intake

_decode, _encode = msgspec.json.decode, msgspec.json.encode


class Event(NamedTuple):
    time: int
    kind: int
    origin: str
    data: bytes  # JSON
    checked: PageArrival | None = None  # what the join would make of it, where that is known


class WholePages:
    """Whatever the join would refuse is refused here, so that each reject is one row."""

    def __init__(self, config: Config, reject: Callable[[Reject], None]) -> None:
        self._window = config.join.window
        self._check = Intake(config, "json").page
        self._reject = reject
        self.repeated_rows = 0

    def grouped(self, rows: Iterable[Staged]) -> Iterator[Event]:
        """A page has the time of its first row, and takes others for as long as its window."""
        queue: OrderedDict[object, list[Staged]] = OrderedDict()
        for number, row in enumerate(rows):
            while queue and next(iter(queue.values()))[0].time < row.time - self._window:
                yield from self.events(queue.popitem(last=False)[1])
            key = number if row.kind == CLICKS else (row.user_id, row.request_id)
            queue.setdefault(key, []).append(row)
        while queue:
            yield from self.events(queue.popitem(last=False)[1])

    def events(self, rows: list[Staged]) -> list[Event]:
        first = rows[0]
        if len(rows) == 1 and not first.clicked:
            kind = CLICKS if first.kind == CLICKS else PAGES
            return [Event(first.time, kind, first.origin, first.data)]
        try:
            return self._merged(first, rows)
        except BadRecord:
            sound = [row for row in rows if self._is_sound(row)]
        try:
            return self._merged(first, sound) if sound else []
        except BadRecord as error:
            for row in sound:
                reason = f"with the other rows of its request_id, it makes no page: {error}"
                self._reject(Reject(reason, row.origin, row.data))
            return []

    def _is_sound(self, row: Staged) -> bool:
        try:
            self._check(row.data)
        except BadRecord as error:
            self._reject(Reject(str(error), row.origin, row.data))
            return False
        return True

    def _merged(self, first: Staged, rows: list[Staged]) -> list[Event]:
        time, data, repeats = first.time, rows[0].data, len(rows) - 1
        if repeats or rows[0] is not first:
            page, repeats = self._page(rows)
            data = _encode(page | {"time": time})
        checked = self._check(data)
        self.repeated_rows += repeats
        labelled = {ad_id for row in rows if row.clicked for ad_id in _decode(row.clicked)}
        click = {"request_id": first.request_id, "user_id": first.user_id or None, "time": time}
        return [Event(time, PAGES, rows[0].origin, data, checked)] + [
            Event(time, CLICKS, rows[0].origin, _encode(click | {"ad_id": ad_id}))
            for ad_id in dict.fromkeys(checked.ad_ids)
            if ad_id in labelled
        ]

    def _page(self, rows: list[Staged]) -> tuple[dict[str, Any], int]:
        """With the number of rows that add nothing to it."""
        page = _decode(rows[0].data)
        if rows[0].kind != PART:
            return page, len(rows) - 1
        ads: dict[str, Any] = {}
        for ad in (_decode(row.data)["ads"][0] for row in rows if row.kind == PART):
            ads.setdefault(str(ad["ad_id"]), ad)
        page["ads"] = list(ads.values())
        if all(ad.get("slot") is not None for ad in page["ads"]):
            page["ads"].sort(key=lambda ad: ad["slot"])
        return page, len(rows) - len(ads)
