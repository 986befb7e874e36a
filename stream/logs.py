"""Log files to one stream of JSON events in time order, sorted on disk."""

import sqlite3
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import xxhash

from clickloop.config import Config
from clickloop.errors import BadRecord, ClickloopError
from clickloop.events import CLICKS, PAGES, user_text
from clickloop.records import Reject
from stream.cells import Ambiguous, parse_time
from stream.rows import Row, read_rows
from stream.source import Source

_PART = 2  # a kind of staged row, beside PAGES and CLICKS: one ad of a page

_encode = msgspec.json.Encoder(enc_hook=str).encode


@dataclass(frozen=True)
class Logs:
    impressions: Sequence[str]
    clicks: Sequence[str] = ()


class Event(NamedTuple):
    time: int
    kind: int
    origin: str
    data: bytes  # JSON


class SortedLogs:
    """Reads every file at once, so that a fault in the last is found before anything is used."""

    def __init__(self, config: Config, logs: Logs, reject: Callable[[Reject], None]) -> None:
        self._config = config
        self._source = Source(config.source, config.features)
        self._reject = reject
        self._digest = xxhash.xxh3_128()
        self.fingerprints: list[str] = []  # of the events up to each file's end, wherever it lies
        self.rows = 0
        self.counts = [0, 0, 0]  # staged rows of each kind
        self.repeated_rows = 0
        self.rejected_pages = 0  # rows of impressions
        self._stage = sqlite3.connect("")  # a temporary file, used once memory fills
        self._stage.execute("pragma journal_mode = off")
        self._stage.execute("pragma cache_size = -65536")
        self._stage.execute("create table events (time, kind, request_id, user_id, origin, data)")
        try:
            for paths, clicks in ((logs.impressions, False), (logs.clicks, True)):
                for path in paths:
                    rows = self._read(path, clicks)
                    self._stage.executemany("insert into events values (?, ?, ?, ?, ?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise ClickloopError(f"cannot sort the logs ({error}): give TMPDIR more room") from None

    @property
    def pages(self) -> int:
        """How many rows hold a page or a part of one."""
        return self.counts[PAGES] + self.counts[_PART]

    def _read(self, path: str, clicks: bool) -> Iterator[tuple[Any, ...]]:
        source, settings = self._source, self._config.source
        columns = (clicks and settings.clicks.columns) or settings.columns
        key = (source.click_columns if clicks else source.page_columns)["ad_id"]
        rows_before, rows = self.rows, read_rows(path, settings, columns, source.wanted(), key)
        checked, unseen = False, {} if clicks else source.named_columns()
        for row in rows:
            self.rows += 1
            is_json = row.data is not None and row.data.startswith(b"{")
            if not (checked or row.fault or is_json):
                source.check_columns(path, row.values, clicks)
                checked, unseen = True, {}
            if unseen:  # JSON has no header, and a row may leave out what it lacks
                unseen = {k: c for k, c in unseen.items() if not source.has(row.values, c)}
            try:
                for time, kind, event, data in list(self._events(row, clicks, is_json)):
                    self.counts[kind] += 1
                    self._digest.update(data)
                    ids = str(event["request_id"]), user_text(event.get("user_id"))
                    yield time, kind, *ids, row.origin, data
            except BadRecord as error:
                self.rejected_pages += not clicks
                self._reject(Reject(str(error), row.origin, row.data or _encode(row.values)))
            except RecursionError:
                self._reject(Reject("it is nested too deeply", row.origin, row.data or b""))
            except Ambiguous as error:
                raise ClickloopError(f"{row.origin}: {error}") from None
        for key, column in unseen.items() if self.rows > rows_before else ():
            raise ClickloopError(f"no row of {path} has {column!r}: check source.{key}")
        self.fingerprints.append(self._digest.hexdigest())

    def _events(
        self, row: Row, clicks: bool, is_json: bool
    ) -> Iterator[tuple[int, int, dict[str, Any], bytes]]:
        if row.fault:
            raise BadRecord(row.fault)
        if is_json and row.data and self._source.as_written(row.values, clicks):
            time, data = parse_time(row.values["time"], None), row.data
            if time != row.values["time"]:
                data = _encode(row.values | {"time": time})
            yield time, CLICKS if clicks else PAGES, row.values, data
        elif clicks:
            event = self._source.click(row.values)
            yield event["time"], CLICKS, event, _encode(event)
        else:
            event, clicked, partial = self._source.page(row.values, self.rows)
            if event["request_id"] is None:
                raise BadRecord(f"it has no {self._config.source.request_id}")
            yield event["time"], _PART if partial else PAGES, event, _encode(event)
            for ad_id in clicked:  # a label has no time of its own, so takes its page's
                click = {key: event[key] for key in ("request_id", "user_id", "time")}
                yield event["time"], CLICKS, click, _encode(click | {"ad_id": ad_id})

    def __iter__(self) -> Iterator[Event]:
        rows = self._in_order()
        if self.counts[_PART]:
            return self._whole_pages(rows)
        return (Event(time, kind, origin, data) for time, kind, _, _, origin, data in rows)

    def _in_order(self) -> Iterator[tuple[Any, ...]]:
        """Staged rows by time. A click that names no user gets its page's."""
        stage, window = self._stage, self._config.join.window
        anonymous = f"select 1 from events where kind = {CLICKS} and user_id = '' limit 1"
        named = f"select 1 from events where kind != {CLICKS} and user_id != '' limit 1"
        repair = stage.execute(anonymous).fetchone() and stage.execute(named).fetchone()
        if repair:
            stage.execute(f"create index pages on events (request_id, time) where kind != {CLICKS}")
        owners = (
            "select distinct user_id from events "
            f"where kind != {CLICKS} and request_id = ? and time between ? and ? limit 2"
        )
        for row in stage.execute(f"select * from events order by time, kind = {CLICKS}, rowid"):
            time, kind, request_id, user_id, origin, data = row
            if repair and kind == CLICKS and not user_id:
                users = stage.execute(owners, (request_id, time - window, time + window)).fetchall()
                if len(users) == 1:
                    data = _encode(msgspec.json.decode(data) | {"user_id": users[0][0]})
            yield time, kind, request_id, user_id, origin, data

    def _whole_pages(self, rows: Iterator[tuple[Any, ...]]) -> Iterator[Event]:
        """Puts the rows of one request together, as a page with the time of the first."""
        queue: OrderedDict[object, tuple[Event, list[bytes]]] = OrderedDict()
        window = self._config.join.window
        for number, (time, kind, request_id, user_id, origin, data) in enumerate(rows):
            while queue and next(iter(queue.values()))[0].time < time - window:
                yield self._merged(*queue.popitem(last=False)[1])
            key = (user_id, request_id) if kind == _PART else number
            if key in queue:
                queue[key][1].append(data)
            else:
                queue[key] = Event(time, CLICKS if kind == CLICKS else PAGES, origin, data), []
        for first, more in queue.values():
            yield self._merged(first, more)

    def _merged(self, first: Event, more: list[bytes]) -> Event:
        if not more:
            return first
        page = msgspec.json.decode(first.data)
        ads: dict[str, Any] = {}
        for ad in page["ads"] + [msgspec.json.decode(data)["ads"][0] for data in more]:
            ads.setdefault(str(ad["ad_id"]), ad)
        self.repeated_rows += len(more) + 1 - len(ads)
        page["ads"] = list(ads.values())
        if all(ad.get("slot") is not None for ad in page["ads"]):
            page["ads"].sort(key=lambda ad: ad["slot"])
        return first._replace(data=_encode(page))
