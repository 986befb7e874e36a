"""Log files to one stream of JSON events in time order, sorted on disk."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import xxhash

from clickloop.config import Config
from clickloop.errors import BadRecord, ClickloopError, require
from clickloop.events import CLICKS, PAGES, user_text
from clickloop.records import Reject
from stream.files.cells import Ambiguous, parse_time
from stream.files.click_pages import completed
from stream.files.cut import EVERYTHING, Cut
from stream.files.paths import find_logs
from stream.files.rows import Row, read_rows
from stream.files.source import Source
from stream.files.stage import LEFT_OUT, PART, Stage, Staged
from stream.files.whole_pages import Event as Event
from stream.files.whole_pages import WholePages

_COUNTED_PAGES = 50_000  # the first, by user

_encode = msgspec.json.Encoder(enc_hook=str).encode

Watch = Callable[[str, int], contextlib.AbstractContextManager[Callable[[int], None]]]
"""Is given a phase, "read" or "use", and its size. What it yields is told how much is done."""


def _unwatched(phase: str, total: int) -> contextlib.nullcontext[Callable[[int], None]]:
    return contextlib.nullcontext(lambda done: None)


@dataclass(frozen=True)
class Logs:
    impressions: Sequence[str]
    clicks: Sequence[str] = ()
    cut: Cut = EVERYTHING
    head: int | None = None  # the most rows to read of each file


class SortedLogs:
    """Reads every file at once, so that a fault in the last is found before anything is used.

    Each of the `rows` is left out, rejected or repeated, or else is passed on in an event.
    """

    def __init__(
        self,
        config: Config,
        logs: Logs,
        reject: Callable[[Reject], None],
        watch: Watch = _unwatched,
    ) -> None:
        require(
            bool(config.source.time) or logs.cut[:2] == EVERYTHING[:2],
            'these logs have no times to cut by, as source.time is ""',
        )
        self._config, self._logs, self._watch = config, logs, watch
        self._source = Source(config.source, config.features)
        self._on_reject = reject
        self._whole = WholePages(config, self._reject)
        self._stage = Stage()
        self._digest = xxhash.xxh3_128()
        self._unseen = self._source.named_columns()
        self._labels = 0
        self._incomplete = False  # whether a click lacks what its page can give
        self.fingerprints: list[str] = []  # of the events up to each file's end, wherever it lies
        self.rows = self.left_out = self.excluded = self.rejected = 0
        self.rejected_pages = 0  # rows of impressions
        self.counts = [0, 0, 0]  # PAGES, CLICKS with the labels among them, and PARTs
        self.users: Counter[str] = Counter()  # of the first pages
        self.page_files, self.click_files = find_logs(logs.impressions, logs.clicks)
        self._read_files()
        self._complete_clicks()

    @property
    def pages(self) -> int:
        """How many rows hold a page or a part of one."""
        return self.counts[PAGES] + self.counts[PART]

    @property
    def repeated_rows(self) -> int:
        return self._whole.repeated_rows

    def _reject(self, reject: Reject, clicks: bool = False) -> None:
        self.rejected += 1
        self.rejected_pages += not clicks
        self._on_reject(reject)

    def _read_files(self) -> None:
        done, total = 0, sum(self.page_files.values()) + sum(self.click_files.values())
        with self._watch("read", total) as tell:
            for files, clicks in ((self.page_files, False), (self.click_files, True)):
                for path, size in files.items():
                    rows = self._rows(path, clicks, done, tell)
                    self._stage.add(self._read(path, rows, clicks), hold_clicks=True)
                    self.fingerprints.append(self._digest.hexdigest())
                    done += size
                for key, column in self._unseen.items() if self.rows else ():
                    where = ", ".join(self._logs.impressions)
                    raise ClickloopError(f"no row of {where} has {column!r}: check source.{key}")
                self._unseen = {}

    def _rows(
        self, path: str, clicks: bool, before: int, tell: Callable[[int], None]
    ) -> Iterator[Row]:
        source, settings = self._source, self._config.source
        columns = (clicks and settings.clicks.columns) or settings.columns
        names = source.click_columns if clicks else source.page_columns
        key = names["ad_id"] or names["request_id"] or "request_id"
        if not clicks and settings.ads not in ("", "ads"):
            key = settings.ads
        rows = read_rows(
            path, settings, columns, source.wanted(), key, lambda at: tell(before + at)
        )
        return itertools.islice(rows, self._logs.head)

    def _read(self, path: str, rows: Iterator[Row], clicks: bool) -> Iterator[Staged]:
        source, cut, checked = self._source, self._logs.cut, False
        cuts, last_request = cut != EVERYTHING, None
        for row in rows:
            self.rows += 1
            if not (checked or row.fault or row.is_json):
                source.check_columns(path, row.values, clicks)
                checked, self._unseen = True, {}
            if self._unseen:  # JSON has no header, and a row may leave out what it lacks
                unseen = self._unseen.items()
                self._unseen = {k: c for k, c in unseen if not source.has(row.values, c)}
            try:
                staged = self._staged(row, clicks)
            except BadRecord as error:
                self._reject(
                    Reject(str(error), row.origin, row.data or _encode(row.values)), clicks
                )
                continue
            except RecursionError:
                self._reject(Reject("it is nested too deeply", row.origin, row.data or b""), clicks)
                continue
            except Ambiguous as error:
                raise ClickloopError(f"{row.origin}: {error}") from None
            time, kind, request_id, user_id, _, data, clicked = staged
            if kind != CLICKS:
                if cuts and not cut.keeps(time, user_id, request_id):
                    self.left_out += 1
                    if self.click_files or self._config.source.event:
                        yield Staged(time, LEFT_OUT, request_id, user_id, "", b"")
                    continue
                self.counts[kind] += 1
                self._labels += bool(clicked)
                if self.rows <= _COUNTED_PAGES and user_id and request_id != last_request:
                    self.users[user_id] += 1
                    last_request = request_id
            self._digest.update(data + clicked)
            yield staged

    def _staged(self, row: Row, clicks: bool) -> Staged:
        if row.fault:
            raise BadRecord(row.fault)
        source, event = self._source, row.values
        clicked: list[str] = []
        if row.is_json and row.data and source.as_written(event, clicks):
            time, kind, data = (
                parse_time(event["time"], None),
                CLICKS if clicks else PAGES,
                row.data,
            )
            if time != event["time"]:
                data = _encode(event | {"time": time})
        else:
            if clicks or source.is_click(event):
                event, kind = source.click(event), CLICKS
            else:
                event, clicked, partial = source.page(event, self.rows)
                kind = PART if partial else PAGES
            if event["request_id"] is None:
                names = source.click_columns if clicks else source.page_columns
                raise BadRecord(f"it has no {names['request_id'] or 'request_id'}")
            time, data = event["time"] or 0, _encode(event)
        user_id = user_text(event.get("user_id"))
        if kind == CLICKS and not (user_id and time and event["ad_id"] is not None):
            self._incomplete = True
        labels = _encode(clicked) if clicked else b""
        return Staged(time, kind, str(event["request_id"]), user_id, row.origin, data, labels)

    def _complete_clicks(self) -> None:
        stage, cut = self._stage, self._logs.cut
        look_up = self._incomplete or cut != EVERYTHING

        def kept(clicks: Iterator[Staged]) -> Iterator[Staged]:
            for click in clicks:
                try:
                    whole = completed(click, stage, window, cut) if look_up else click
                except BadRecord as error:
                    self._reject(Reject(str(error), click.origin, click.data), clicks=True)
                    continue
                self.left_out += whole is None
                if whole:
                    self.counts[CLICKS] += 1
                    yield whole

        window = self._config.join.window
        stage.add(kept(stage.held_clicks(look_up)))
        self.counts[CLICKS] += self._labels

    def __iter__(self) -> Iterator[Event]:
        source, whole = self._config.source, self._whole
        if source.request_id and (self.counts[PART] or self._labels or not source.time):
            return whole.grouped(self._in_order())
        return (event for row in self._in_order() for event in whole.events([row]))

    def _in_order(self) -> Iterator[Staged]:
        excluded = set(map(str, self._config.join.exclude))
        with self._watch("use", sum(self.counts) - self._labels) as tell:
            for number, row in enumerate(self._stage.in_order()):
                if not number % 256:
                    tell(number)
                if row.user_id in excluded:
                    self.excluded += 1
                else:
                    yield row
