"""`[source]`: users' own columns and nested keys, mapped onto the events.

A row is one of three things: a page with a list of ad maps, as the events have it; a page with a
list of ad ids; or one shown ad, which `whole_pages.py` puts together with the rest of its page.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from clickloop.config import FeaturesConfig
from clickloop.errors import BadRecord, ClickloopError
from clickloop.events import milliseconds
from clickloop.source_config import SourceConfig
from stream.files.cells import (
    EVENTS,
    exact_id,
    parse_list,
    parse_number,
    parse_request,
    parse_time,
    parse_user,
    unpacked,
)
from stream.files.feature_columns import FeatureColumns
from stream.files.labels import Labels
from stream.files.lookup import KEYS, by_key, column_key, finder
from stream.files.lookup import Values as Values

_NUMBERS = ("slot", "bid", "price", "floor", "pctr", "shadow_pctr", "budget", "propensity")
_TIMELESS = 10**12  # the rows of a log with no times are a millisecond apart from here
_DEFAULTS = SourceConfig()
_CLICK_KEYS = frozenset(("request_id", "user_id", "time", "ad_id"))
_PAGE_KEYS = _CLICK_KEYS - {"ad_id"} | {"context", "ads", "candidates", "model"}
_AD_KEYS = frozenset(("ad_id", "features", "campaign", *_NUMBERS))


class MappedPage(NamedTuple):
    event: Values
    clicked: list[Any]  # ids of the ads that the row labels as clicked
    partial: bool  # whether other rows may hold more of its ads


class Source:
    """Its methods raise `BadRecord` for a row that makes no event."""

    def __init__(self, source: SourceConfig, features: FeaturesConfig) -> None:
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
        names += ("time_of_day", "event", "campaign", *_NUMBERS)
        self.page_columns: dict[str, str] = {name: getattr(source, name) for name in names}
        self.click_columns = {
            name: getattr(source, name) if (own := getattr(source.clicks, name)) is None else own
            for name in ("request_id", "user_id", "time", "time_of_day", "ad_id")
        }
        if not source.time:
            self.click_columns["time"] = ""
        self._page = {name: finder(path) for name, path in self.page_columns.items()}
        self._click = {name: finder(path) for name, path in self.click_columns.items()}
        self._numbers = [(name, self._page[name]) for name in _NUMBERS]
        self._feature_columns = {
            f"{side}.{name}": getattr(source, side).get(name, name)
            for side in ("context", "ad")
            for name in getattr(features, side)
        }
        also_keys = {n for n in ("campaign", *_NUMBERS) if getattr(source, n) == n} - set(source.ad)
        self._context = FeatureColumns(features.context, source.context, source, also_keys)
        self._ad = FeatureColumns(features.ad, source.ad, source, also_keys)
        self._unchanged = source == _DEFAULTS
        self._wanted = self.wanted()
        self._labels = Labels(source.clicked)
        self._lists = [(column_key(path), finder(path)) for path in source.lists]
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
            and not (nested and key in ("ad_id", "clicked", "campaign", *_NUMBERS))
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

    def as_written(self, values: Values, clicks: bool) -> bool:
        """Whether a row of JSON is an event already."""
        if not self._unchanged or "request_id" not in values or "time" not in values:
            return False
        if clicks:
            return "ad_id" in values and not self._maps_any(values, _CLICK_KEYS)
        ads = values.get("ads") or []
        return not self._maps_any(values, _PAGE_KEYS) and not (
            isinstance(ads, list)
            and any(isinstance(ad, dict) and self._maps_any(ad, _AD_KEYS) for ad in ads)
        )

    def _maps_any(self, values: Values, own: frozenset[str]) -> bool:
        """Whether a key other than the event's own would be read, as a label or a feature is."""
        return not own.issuperset(values) and any(
            KEYS[key] in self._wanted for key in values.keys() - own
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
        ads = unpacked(self._page["ads"](row))
        maps = [by_key(ad) for ad in ads if isinstance(ad, dict)] if isinstance(ads, list) else []
        return any(finder(column)(each) is not None for each in (row, *maps))

    def is_click(self, row: Values) -> bool:
        """For a log that has both kinds of event, and tells them apart in `source.event`."""
        if not self._source.event:
            return False
        kind = self._page["event"](by_key(row))
        if (click := EVENTS.get(column_key(str(kind)))) is None:
            raise BadRecord(f"{self._source.event} is {kind!r:.60}: neither impression nor click")
        return click

    def page(self, row: Values, number: int) -> MappedPage:
        """`number` counts the rows, and stands in for an id or a time that the log lacks."""
        source, find, row = self._source, self._page, by_key(row)
        for key, find_list in self._lists:
            row[key] = parse_list(find_list(row), source.list_separator)
        event: Values = {
            "request_id": parse_request(find["request_id"](row))
            if source.request_id
            else f"row-{number}",
            "user_id": self._user(find["user_id"](row)),
            "time": self._time(find, row, source.time_format)
            if source.time
            else _TIMELESS + number,
            "context": self._context(row, row.get("context")),
        }
        if self._names_model and row.get("model") is not None:
            event["model"] = row["model"]
        ad_id, listed, label = find["ad_id"](row), find["ads"](row), find["clicked"](row)
        if listed is not None or (ad_id is None and KEYS[source.ads] in row):
            ads = self._maps(listed, source.ads)
        elif isinstance(ad_id, list):
            if source.label_separator:
                pairs = [str(item).rpartition(source.label_separator) for item in ad_id]
                ad_id, label = [pair[0] or None for pair in pairs], [pair[2] for pair in pairs]
            ads = self._side_by_side(row, ad_id)
        else:
            ads = [row]
        event["ads"] = [self._map_ad(ad) for ad in ads]
        if candidates := self._maps(find["candidates"](row), source.candidates):
            event["candidates"] = [self._map_ad(ad) for ad in candidates]
        ad_ids, one_ad = [ad["ad_id"] for ad in event["ads"]], bool(ads and ads[0] is row)
        flags = [find["clicked"](ad) for ad in ads]
        if isinstance(label, list) or (label is not None and flags.count(None) == len(flags)):
            clicked = self._labels.of_page(label, ad_ids)
        else:
            clicked = self._labels.of_ads(flags, ad_ids)
        return MappedPage(event, clicked, one_ad and bool(source.request_id))

    def click(self, row: Values) -> Values:
        """Its time is None where clicks have no column for one."""
        source, find, row = self._source, self._click, by_key(row)
        event = {name: exact_id(find[name](row)) for name in ("request_id", "ad_id")}
        time_format = source.clicks.time_format
        time_format = source.time_format if time_format is None else time_format or None
        time = self._time(find, row, time_format) if self.click_columns["time"] else None
        return event | {"user_id": self._user(find["user_id"](row)), "time": time}

    def _user(self, value: Any) -> Any:
        user_id = parse_user(value)
        return None if isinstance(user_id, str) and user_id in self._anonymous else user_id

    def _time(self, find: dict[str, Any], row: Values, time_format: str | None) -> int:
        value, clock = find["time"](row), find["time_of_day"](row)
        if value is not None and clock is not None:
            value = f"{value} {clock}" + ":00" * (str(clock).isdecimal() and len(str(clock)) < 3)
        return parse_time(value, time_format, self._zone, self._origin)

    def _maps(self, listed: Any, column: str) -> list[Values]:
        if (listed := unpacked(listed)) is None:
            return []
        if not isinstance(listed, list) or not all(isinstance(ad, dict) for ad in listed):
            raise BadRecord(f"{column} is not a list of maps; for a list of ids, set source.ad_id")
        return [by_key(ad) for ad in listed]

    def _side_by_side(self, row: Values, ad_ids: list[Any]) -> list[Values]:
        """A row for each ad, from a row of lists that run in step with the ids."""
        columns = [self.page_columns[name] for name in ("ad_id", "campaign", *_NUMBERS)]
        columns += self._ad.columns
        ads: list[Values] = [{} for _ in ad_ids]
        for column in columns:
            values = ad_ids if column == self._source.ad_id else finder(column)(row)
            if values is None:
                continue
            if not isinstance(values, list):
                values = [values] * len(ads)
            if len(values) != len(ads):
                raise BadRecord(f"{column} has {len(values)} values for {len(ads)} ads")
            key = KEYS[column]
            for ad, value in zip(ads, values, strict=True):
                ad[key] = value
        return ads

    def _map_ad(self, values: Values) -> Values:
        ad: Values = {"ad_id": exact_id(self._page["ad_id"](values))}
        if ad["ad_id"] is None:
            raise BadRecord(f"an ad has no {self._source.ad_id}")
        if features := self._ad(values, values.get("features")):
            ad["features"] = features
        if len(values) > 1:
            for name, find in self._numbers:
                if (value := find(values)) is not None:
                    number = parse_number(value, name, self._source.decimal)
                    ad[name] = (
                        int(number) - self._source.first_slot
                        if name == "slot" and number is not None and number.is_integer()
                        else number
                    )
            if (campaign := self._page["campaign"](values)) is not None:
                ad["campaign"] = exact_id(campaign)
        return ad
