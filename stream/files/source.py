"""`[source]`: users' own columns and nested keys, mapped onto the events a column at a time."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from clickloop.config import FeaturesConfig
from clickloop.errors import BadRecord, ClickloopError
from clickloop.events import CLICKS, PAGES, milliseconds, user_text
from clickloop.features import Fields
from clickloop.sifting import sift
from clickloop.source_config import SourceConfig
from stream.files import written
from stream.files.cells import (
    EVENTS,
    Ambiguous,
    exact_id,
    parse_list,
    parse_request,
    parse_time,
    parse_user,
    unpacked,
)
from stream.files.feature_columns import FeatureColumns
from stream.files.lookup import Values, by_key, column_key, finder
from stream.files.shown import NUMBERS, Layout, ShownAds
from stream.files.stage import PART, Staged
from stream.files.table import Column, Table, by_kind, each
from stream.files.written import encode_event

_TIMELESS = 10**12  # the rows of a log with no times are a millisecond apart from here
_DEFAULTS = SourceConfig()
_ORIGIN, _NUMBER = " origin", " number"  # columns of our own: no `column_key` has a space
_FAULTS = (Ambiguous, RecursionError, TypeError, ValueError, OverflowError)


class Row(NamedTuple):
    """Of JSON or MessagePack."""

    origin: str
    number: int  # stands in for an id or a time that the log lacks
    values: Values
    data: bytes | None = None  # its JSON, where that is at hand


class _Page(msgspec.Struct, omit_defaults=True, gc=False):
    request_id: Any
    user_id: Any
    time: int
    context: Any
    model: Any = None
    ads: Any = None
    candidates: Any = None


class _Click(msgspec.Struct, gc=False):
    request_id: Any
    ad_id: Any
    user_id: Any
    time: int | None


def reason(fault: Exception) -> str:
    if isinstance(fault, RecursionError):
        return "it is nested too deeply"
    return str(fault) if isinstance(fault, ClickloopError) else f"it cannot be mapped: {fault}"


class Source:
    """It gives each row's event or, for one that makes none, the fault."""

    def __init__(
        self, source: SourceConfig, features: FeaturesConfig, hashed: bool = False
    ) -> None:
        """With `hashed`, events may hold their features as `stream.files.hashed` says."""
        self._source = source
        names: tuple[str, ...] = (
            "request_id",
            "user_id",
            "time",
            "ads",
            "candidates",
            "ad_id",
            "clicked",
        )
        names += ("time_of_day", "event", "campaign", *NUMBERS)
        self.page_columns: dict[str, str] = {name: getattr(source, name) for name in names}
        self.click_columns = {
            name: getattr(source, name) if (own := getattr(source.clicks, name)) is None else own
            for name in ("request_id", "user_id", "time", "time_of_day", "ad_id")
        }
        if not source.time:
            self.click_columns["time"] = ""
        self._feature_columns = {
            f"{side}.{name}": getattr(source, side).get(name, name)
            for side in ("context", "ad")
            for name in getattr(features, side)
        }
        also_keys = {n for n in ("campaign", *NUMBERS) if getattr(source, n) == n} - set(source.ad)
        fields = Fields.of(features) if hashed else Fields((), ())
        self._context = FeatureColumns(
            features.context, source.context, source, also_keys, fields.context
        )
        self.unchanged = source == _DEFAULTS  # if so, a row may be an event already
        self._wanted = self.wanted()
        of_ads = FeatureColumns(features.ad, source.ad, source, also_keys, fields.ad)
        self._ads = ShownAds(source, of_ads, self._wanted)
        self._anonymous = set(map(str, source.anonymous))
        self._zone = UTC if source.time_zone == "UTC" else ZoneInfo(source.time_zone)
        origin = datetime.fromisoformat(source.time_origin)
        self._origin = milliseconds(origin)
        self._names_model = "model" not in map(column_key, self._feature_columns.values())

    def wanted(self) -> set[str]:
        """The `column_key` of every top-level column that may be read."""
        paths = [*self.page_columns.values(), *self.click_columns.values()]
        paths += [*self._feature_columns.values(), "context", "features", "model"]
        return {column_key(part) for path in paths for part in (path, path.partition(".")[0])}

    def check_columns(self, path: str, names: Iterable[str], clicks: bool) -> None:
        """Refuses a table that lacks a column that is required, or that the user has named."""
        have = {column_key(name) for name in names}
        nested = not clicks and column_key(self._source.ads) in have
        columns = self.click_columns if clicks else self.page_columns
        required = {"request_id", "time", "ad_id"}
        needs = {
            f"source.{'clicks.' * clicks}{key}": column
            for key, column in columns.items()
            if (key in required or column != getattr(_DEFAULTS, key))
            and not (nested and key in ("ad_id", "clicked", "campaign", *NUMBERS))
            and not (clicks and key == "user_id" and self._source.clicks.user_id is None)
        }
        if not clicks and not nested and not have & {"context", "features"}:
            needs |= {f"source.{key}": column for key, column in self._feature_columns.items()}
        for key, column in needs.items():
            if column and not have & {column_key(column), column_key(column.partition(".")[0])}:
                optional = key.endswith(("time", "user_id", "ad_id" if clicks else "request_id"))
                none = ', or to "" if there is none' * optional
                raise ClickloopError(
                    f"{path} has no column {column!r}: set {key} to its name{none}"
                )

    def named_columns(self) -> dict[str, str]:
        """The pages' columns that the user has named, by their settings."""
        source = self._source
        named = {k: c for k, c in self.page_columns.items() if c and c != getattr(_DEFAULTS, k)}
        for side in ("context", "ad"):
            named |= {f"{side}.{name}": column for name, column in getattr(source, side).items()}
        return named

    def has(self, values: Values, column: str) -> bool:
        """Whether a row of JSON, or one of its ads, has a value in that column."""
        row = by_key(values)
        ads = unpacked(finder(self._source.ads)(row))
        maps = [by_key(ad) for ad in ads if isinstance(ad, dict)] if isinstance(ads, list) else []
        return any(finder(column)(each) is not None for each in (row, *maps))

    def of_columns(
        self, columns: Mapping[str, Column], origins: list[str], first: int, clicks: bool
    ) -> Sequence[Staged | Exception]:
        """`first` is the number of the first row."""
        rows = Table(len(origins), by_key(dict(columns)))
        return self._sifted(rows, origins, range(first, first + len(origins)), clicks)

    def of_rows(self, rows: Sequence[Row], clicks: bool) -> Sequence[Staged | Exception]:
        def take(as_written: bool, places: list[int]) -> Sequence[Staged | Exception]:
            origins, numbers, values, _ = zip(*(own := [rows[n] for n in places]), strict=True)
            if as_written:
                return sift(partial(_as_written, clicks), own, _FAULTS)
            return self._sifted(Table.of_rows(values, self._wanted), origins, numbers, clicks)

        wanted = self._wanted
        return by_kind(
            [self.unchanged and written.is_event(row.values, clicks, wanted) for row in rows], take
        )

    def _sifted(
        self, rows: Table, origins: Column, numbers: Column, clicks: bool
    ) -> Sequence[Staged | Exception]:
        rows.columns |= {_ORIGIN: origins, _NUMBER: numbers}
        return sift(self._clicks if clicks else self._events, rows, _FAULTS)

    def _events(self, rows: Table) -> Sequence[Staged]:
        if not self._source.event:
            return self._pages(rows)
        return by_kind(
            each(self._is_click, rows.cells(self._source.event)),
            lambda click, places: (self._clicks if click else self._pages)(rows.take(places)),
        )

    def _is_click(self, kind: Any) -> bool:
        """For a log that has both kinds of event, and tells them apart in `source.event`."""
        if (click := EVENTS.get(column_key(str(kind)))) is None:
            raise BadRecord(f"{self._source.event} is {kind!r:.60}: neither impression nor click")
        return click

    def _pages(self, rows: Table) -> Sequence[Staged]:
        rows = Table(len(rows), rows.columns.copy())
        split = partial(parse_list, separator=self._source.list_separator)
        for path in self._source.lists:
            rows.columns[column_key(path)] = each(split, rows.cells(path))
        return by_kind(
            self._ads.layouts(rows), lambda own, places: self._laid_out(own, rows.take(places))
        )

    def _laid_out(self, layout: Layout, rows: Table) -> list[Staged]:
        source, numbers = self._source, rows.columns[_NUMBER]
        requests = (
            each(parse_request, rows.cells(source.request_id))
            if source.request_id
            else [f"row-{number}" for number in numbers]
        )
        users = each(self._user, rows.cells(source.user_id))
        times = (
            self._times(rows, self.page_columns, source.time_format)
            if source.time
            else [_TIMELESS + number for number in numbers]
        )
        _require_ids(requests, source.request_id)
        ads, clicked = self._ads.shown(layout, rows)
        contexts = [own or {} for own in self._context(rows, rows.find("context"))]
        models = rows.cells("model" * self._names_model)
        events = map(
            _Page, requests, users, times, contexts, models, ads, self._ads.candidates(rows)
        )
        kind = PART if layout == "one" and source.request_id else PAGES
        labels = [encode_event(own) if own else b"" for own in clicked]
        keys = times, repeat(kind), map(str, requests), map(user_text, users), rows.columns[_ORIGIN]
        return list(map(Staged, *keys, map(encode_event, events), labels))

    def _clicks(self, rows: Table) -> list[Staged]:
        source, names = self._source, self.click_columns
        requests, ad_ids = (each(exact_id, rows.cells(names[k])) for k in ("request_id", "ad_id"))
        time_format = source.clicks.time_format
        time_format = source.time_format if time_format is None else time_format or None
        times = self._times(rows, names, time_format) if names["time"] else repeat(None)
        users = each(self._user, rows.cells(names["user_id"]))
        _require_ids(requests, names["request_id"])
        clicks = map(_Click, requests, ad_ids, users, times)
        return [
            Staged(
                *(own.time or 0, CLICKS, str(own.request_id), user_text(own.user_id), origin),
                data=encode_event(own),
                lacking=own.user_id in (None, "") or not own.time or own.ad_id is None,
            )
            for own, origin in zip(clicks, rows.columns[_ORIGIN], strict=True)
        ]

    def _user(self, value: Any) -> Any:
        user_id = parse_user(value)
        return None if isinstance(user_id, str) and user_id in self._anonymous else user_id

    def _times(self, rows: Table, names: dict[str, str], time_format: str | None) -> list[int]:
        values = rows.cells(names["time"])
        if clocks := rows.find(names["time_of_day"]):
            values = list(map(_with_clock, values, clocks))
        return each(lambda own: parse_time(own, time_format, self._zone, self._origin), values)


def _as_written(clicks: bool, rows: list[Row]) -> list[Staged]:
    return [written.as_written(row.origin, row.values, row.data, clicks) for row in rows]


def _require_ids(requests: list[Any], column: str) -> None:
    if None in requests:
        raise BadRecord(f"it has no {column or 'request_id'}")


def _with_clock(day: Any, clock: Any) -> Any:
    if day is None or clock is None:
        return day
    return f"{day} {clock}" + ":00" * (str(clock).isdecimal() and len(str(clock)) < 3)
