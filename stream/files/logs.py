"""Log files to one stream of JSON events in time order, sorted on disk."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from clickloop.config import Config
from clickloop.errors import BadRecord, ClickloopError, require
from clickloop.events import CLICKS, PAGES
from clickloop.records import Reject
from stream.files.blocks import BLOCK_ROWS, Cells, Lines, decode_line
from stream.files.cells import Ambiguous
from stream.files.click_pages import completed
from stream.files.cut import EVERYTHING, Cut
from stream.files.paths import find_logs
from stream.files.rows import read_blocks
from stream.files.source import Row, Source, reason
from stream.files.stage import LEFT_OUT, PART, PageIndex, Stage, Staged, in_order
from stream.files.whole_pages import Event as Event
from stream.files.whole_pages import WholePages
from stream.files.written import skimmed

_COUNTED_PAGES = 50_000  # the first, by user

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
    hashed: bool = False  # whether features' ids will do in place of their values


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
        self._source = Source(config.source, config.features, logs.hashed)
        self._on_reject = reject
        self._whole = WholePages(config, self._reject)
        self._pages, self._clicks, self._left_out = Stage(), Stage(), Stage()
        self._digest = xxhash.xxh3_128()
        self._unseen = self._source.named_columns()
        self._labels = 0
        self._last_request = ""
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
                    self._read(path, self._blocks(path, clicks, done, tell), clicks)
                    self.fingerprints.append(self._digest.hexdigest())
                    done += size
                for key, column in self._unseen.items() if self.rows else ():
                    where = ", ".join(self._logs.impressions)
                    raise ClickloopError(f"no row of {where} has {column!r}: check source.{key}")
                self._unseen = {}

    def _blocks(
        self, path: str, clicks: bool, before: int, tell: Callable[[int], None]
    ) -> Iterator[Cells | Lines | Reject]:
        source, settings = self._source, self._config.source
        columns = (clicks and settings.clicks.columns) or settings.columns
        names = source.click_columns if clicks else source.page_columns
        key = names["ad_id"] or names["request_id"] or "request_id"
        if not clicks and settings.ads not in ("", "ads"):
            key = settings.ads
        return read_blocks(
            path,
            settings,
            columns,
            source.wanted(),
            key,
            lambda at: tell(before + at),
            others=False,
        )

    def _read(self, path: str, blocks: Iterator[Cells | Lines | Reject], clicks: bool) -> None:
        checked, end = False, self.rows + (self._logs.head or 2**62)
        for block in blocks:
            if isinstance(block, Reject):
                self.rows += 1
                self._reject(block, clicks)
            elif isinstance(block, Lines):
                events = self._of_lines(block, clicks)[: end - self.rows]
                self._take(events, block.origins, block.lines.__getitem__, clicks)
            else:
                if not checked:
                    self._source.check_columns(path, block.columns, clicks)
                    checked, self._unseen = True, {}
                mapped = self._source.of_columns(
                    block.columns, block.origins, self.rows + 1, clicks
                )
                self._take(mapped[: end - self.rows], block.origins, block.data, clicks)
            if self.rows == end:
                break

    def _of_lines(self, block: Lines, clicks: bool) -> list[Staged | Exception]:
        source, rows = self._source, {}
        events: list[Any] = [None] * len(block.lines)
        if source.unchanged:
            events = list(map(skimmed, *block, itertools.repeat(clicks)))
        for place in [place for place, event in enumerate(events) if event is None]:
            try:
                values, data = decode_line(block.lines[place])
            except BadRecord as error:
                events[place] = error
                continue
            rows[place] = Row(block.origins[place], self.rows + 1 + place, values, data)
            if self._unseen:  # JSON has no header, and a row may leave out what it lacks
                self._unseen = {k: c for k, c in self._unseen.items() if not source.has(values, c)}
        for place, event in zip(rows, source.of_rows(list(rows.values()), clicks), strict=True):
            events[place] = event
        return events

    def _take(
        self,
        events: Sequence[Staged | Exception],
        origins: list[str],
        data: Callable[[int], bytes],
        clicks: bool,
    ) -> None:
        """`origins` and `data` are for the rows that made no event."""
        sound = [event for event in events if not isinstance(event, Exception)]
        for place, fault in enumerate(events if len(sound) < len(events) else ()):
            if isinstance(fault, Ambiguous):
                raise ClickloopError(f"{origins[place]}: {fault}")
            if isinstance(fault, Exception):
                self._reject(Reject(reason(fault), origins[place], data(place)), clicks)
        if self._logs.cut != EVERYTHING:
            sound = self._cut(sound)
        self._digest.update(b"".join([event.data + event.clicked for event in sound]))
        self._pages.add(pages := [event for event in sound if event.kind != CLICKS])
        self._clicks.add(own := [event for event in sound if event.kind == CLICKS])
        self._incomplete |= any(click.lacking for click in own)
        self.counts[PART] += (parts := [page.kind for page in pages].count(PART))
        self.counts[PAGES] += len(pages) - parts
        self.counts[CLICKS] += len(own)
        self._labels += len([page for page in pages if page.clicked])
        for page in pages[: max(0, _COUNTED_PAGES - self.rows)]:
            if page.user_id and page.request_id != self._last_request:
                self.users[page.user_id] += 1
                self._last_request = page.request_id
        self.rows += len(events)

    def _cut(self, events: list[Staged]) -> list[Staged]:
        kept, left_out = [], []
        for own in events:
            if own.kind == CLICKS or self._logs.cut.keeps(own.time, own.user_id, own.request_id):
                kept.append(own)
            else:
                left_out.append(Staged(own.time, LEFT_OUT, own.request_id, own.user_id, "", b""))
        self.left_out += len(left_out)
        if self.click_files or self._config.source.event:
            self._left_out.add(left_out)
        return kept

    def _complete_clicks(self) -> None:
        cut, window = self._logs.cut, self._config.join.window
        if self.counts[CLICKS] and (self._incomplete or cut != EVERYTHING):
            index = PageIndex(itertools.chain(self._pages, self._left_out))
            clicks, self._clicks, self.counts[CLICKS] = self._clicks, Stage(), 0
            for click in clicks:
                try:
                    whole = completed(click, index, window, cut)
                except BadRecord as error:
                    self._reject(Reject(str(error), click.origin, click.data), clicks=True)
                    continue
                self.left_out += whole is None
                if whole:
                    self.counts[CLICKS] += 1
                    self._clicks.add([whole])
        self.counts[CLICKS] += self._labels

    def __iter__(self) -> Iterator[Event]:
        source, whole = self._config.source, self._whole
        rows = itertools.chain.from_iterable(self._in_order())
        if source.request_id and (self.counts[PART] or self._labels or not source.time):
            return whole.of_many(whole.grouped(rows))
        return whole.of_many([row] for row in rows)

    def _in_order(self) -> Iterator[Sequence[Staged]]:
        excluded = set(map(str, self._config.join.exclude))
        rows = in_order([self._pages, self._clicks])
        with self._watch("use", sum(self.counts) - self._labels) as tell:
            for number, block in enumerate(itertools.batched(rows, BLOCK_ROWS)):
                tell(number * BLOCK_ROWS)
                kept = [row for row in block if row.user_id not in excluded]
                self.excluded += len(block) - len(kept)
                yield kept
