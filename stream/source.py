"""`[source]`: users' own columns and nested keys, mapped onto the events.

A row is one of three things: a page with a list of ad maps, as the events have it; a page with a
list of ad ids; or one shown ad, which `stream.logs` puts together with the rest of its page.
"""

from collections.abc import Callable, Iterable
from operator import methodcaller
from typing import Any, NamedTuple

from clickloop.config import FeatureKind, FeaturesConfig
from clickloop.errors import BadRecord, ClickloopError
from clickloop.source_config import SourceConfig
from stream.cells import Ambiguous, parse_flag, parse_id, parse_number, parse_time, parse_user
from stream.rows import column_key

_NUMBERS = ("slot", "bid", "price", "floor", "pctr", "shadow_pctr", "budget", "propensity")
_TIMELESS = 10**12  # the rows of a log with no times are a millisecond apart from here
_DEFAULTS = SourceConfig()
_CLICK_KEYS = frozenset(("request_id", "user_id", "time", "ad_id"))
_PAGE_KEYS = _CLICK_KEYS - {"ad_id"} | {"context", "ads", "candidates", "model"}
_AD_KEYS = frozenset(("ad_id", "features", "campaign", *_NUMBERS))

Values = dict[str, Any]


class MappedPage(NamedTuple):
    event: Values
    clicked: list[Any]  # ids of the ads that the row labels as clicked
    partial: bool  # whether other rows may hold more of its ads


def _finder(path: str) -> Callable[[Values], Any]:
    """Looks up a column whatever its case, or else follows a dotted path into maps."""
    key, steps = column_key(path), [column_key(step) for step in path.split(".")]
    if len(steps) == 1:
        return methodcaller("get", key)

    def find(values: Any) -> Any:
        if key in values:
            return values[key]
        for step in steps:
            if not isinstance(values, dict):
                return None
            values = _by_key(values).get(step)
        return values

    return find


class _Keys(dict[str, str]):
    def __missing__(self, name: str) -> str:
        if len(self) > 10_000:
            self.clear()
        self[name] = column_key(name)
        return self[name]


_keys = _Keys()


def _by_key(values: Values) -> Values:
    return dict(zip(map(_keys.__getitem__, values), values.values(), strict=True))


class Source:
    """Its methods raise `BadRecord` for a row that makes no event."""

    def __init__(self, source: SourceConfig, features: FeaturesConfig) -> None:
        self._source = source
        names = ("request_id", "user_id", "time", "ads", "candidates", "ad_id", "clicked")
        self.page_columns = {n: getattr(source, n) for n in (*names, "campaign", *_NUMBERS)}
        self.click_columns = {
            name: getattr(source, name) if (own := getattr(source.clicks, name)) is None else own
            for name in ("request_id", "user_id", "time", "ad_id")
        }
        self._page = {name: _finder(path) for name, path in self.page_columns.items()}
        self._click = {name: _finder(path) for name, path in self.click_columns.items()}
        self._numbers = [(name, self._page[name]) for name in _NUMBERS]
        self._feature_columns = {
            f"{side}.{name}": getattr(source, side).get(name, name)
            for side in ("context", "ad")
            for name in getattr(features, side)
        }
        self._context, self._ad = (
            [
                (name, kind, _finder(self._feature_columns[f"{side}.{name}"]))
                for name, kind in getattr(features, side).items()
            ]
            for side in ("context", "ad")
        )
        self._unchanged = source == _DEFAULTS
        self._wanted = self.wanted()
        self._labels_are_flags: bool | None = None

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
        }
        if not clicks and not nested and not have & {"context", "features"}:
            needs |= {f"source.{key}": column for key, column in self._feature_columns.items()}
        for key, column in needs.items():
            if column and not have & {column_key(column), column_key(column.partition(".")[0])}:
                none = ', or to "" if there is none' if key.endswith(("request_id", "time")) else ""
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
            _keys[key] in self._wanted for key in values.keys() - own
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
        row = _by_key(values)
        ads = self._page["ads"](row)
        maps = [_by_key(ad) for ad in ads if isinstance(ad, dict)] if isinstance(ads, list) else []
        return any(_finder(column)(each) is not None for each in (row, *maps))

    def page(self, row: Values, number: int) -> MappedPage:
        """`number` counts the rows, and stands in for an id or a time that the log lacks."""
        source, find, row = self._source, self._page, _by_key(row)
        event: Values = {
            "request_id": parse_id(find["request_id"](row))
            if source.request_id
            else f"row-{number}",
            "user_id": parse_user(find["user_id"](row)),
            "time": self._time(find["time"](row)) if source.time else _TIMELESS + number,
            "context": self._features(self._context, row, row.get("context")),
        }
        if row.get("model") is not None:
            event["model"] = row["model"]
        ad_id, listed = find["ad_id"](row), find["ads"](row)
        if listed is not None or (ad_id is None and _keys[source.ads] in row):
            ads = self._maps(listed, source.ads)
        elif isinstance(ad_id, list):
            ads = self._side_by_side(row, ad_id)
        else:
            ads = [row]
        event["ads"] = [self._map_ad(ad) for ad in ads]
        if candidates := self._maps(find["candidates"](row), source.candidates):
            event["candidates"] = [self._map_ad(ad) for ad in candidates]
        label = find["clicked"](row)
        if isinstance(label, list) and not self._are_flags(label, event["ads"]):
            clicked = [parse_id(item) for item in label]
        else:
            flags = label if isinstance(label, list) else [find["clicked"](ad) for ad in ads]
            clicked = [
                ad["ad_id"]
                for ad, flag in zip(event["ads"], flags, strict=True)
                if flag is not None and parse_flag(flag, source.clicked)
            ]
        return MappedPage(event, clicked, bool(ads and ads[0] is row and source.request_id))

    def click(self, row: Values) -> Values:
        row = _by_key(row)
        event = {name: parse_id(self._click[name](row)) for name in ("request_id", "ad_id")}
        user_id = parse_user(self._click["user_id"](row))
        return event | {"user_id": user_id, "time": self._time(self._click["time"](row))}

    def _time(self, value: Any) -> int:
        return parse_time(value, self._source.time_format)

    def _maps(self, listed: Any, column: str) -> list[Values]:
        if listed is None:
            return []
        if not isinstance(listed, list) or not all(isinstance(ad, dict) for ad in listed):
            raise BadRecord(f"{column} is not a list of maps; for a list of ids, set source.ad_id")
        return [_by_key(ad) for ad in listed]

    def _side_by_side(self, row: Values, ad_ids: list[Any]) -> list[Values]:
        """A row for each ad, from a row of lists that run in step with the ids."""
        columns = [self.page_columns[name] for name in ("ad_id", "campaign", *_NUMBERS)]
        columns += [self._feature_columns[f"ad.{name}"] for name, _, _ in self._ad]
        ads: list[Values] = [{} for _ in ad_ids]
        for column in columns:
            if (values := _finder(column)(row)) is None:
                continue
            if not isinstance(values, list):
                values = [values] * len(ads)
            if len(values) != len(ads):
                raise BadRecord(f"{column} has {len(values)} values for {len(ads)} ads")
            key = _keys[column]
            for ad, value in zip(ads, values, strict=True):
                ad[key] = value
        return ads

    def _are_flags(self, label: list[Any], ads: list[Values]) -> bool:
        """A list of labels holds either the clicked ids, or a 0 or 1 for every ad."""
        items = [str(parse_id(item)).lower() for item in label]
        flags = len(items) == len(ads) and set(items) <= {"0", "1", "false", "true"}
        ids = len(set(items)) == len(items) and set(items) <= {ad["ad_id"] for ad in ads}
        if not (flags and ids):
            self._labels_are_flags = flags
        elif items and self._labels_are_flags is None:
            raise Ambiguous(
                f"{self._source.clicked} {label} could list ids or hold a flag for each ad: "
                "write flags as true and false"
            )
        return flags and bool(self._labels_are_flags)

    def _map_ad(self, values: Values) -> Values:
        ad: Values = {"ad_id": parse_id(self._page["ad_id"](values))}
        if ad["ad_id"] is None:
            raise BadRecord(f"an ad has no {self._source.ad_id}")
        if features := self._features(self._ad, values, values.get("features")):
            ad["features"] = features
        if len(values) > 1:
            for name, find in self._numbers:
                if (value := find(values)) is not None:
                    number = parse_number(value, name)
                    ad[name] = (
                        int(number)
                        if name == "slot" and number is not None and number.is_integer()
                        else number
                    )
            if (campaign := self._page["campaign"](values)) is not None:
                ad["campaign"] = parse_id(campaign)
        return ad

    def _features(
        self, fields: list[tuple[str, FeatureKind, Any]], values: Values, given: Any
    ) -> Values:
        features = dict(given) if isinstance(given, dict) else {}
        for name, kind, find in fields:
            if (value := find(values)) is None:
                continue
            if kind == "number":
                value = parse_number(value, name)
            elif kind == "set" and isinstance(value, str):
                value = [item.strip() for item in value.split(self._source.list_separator)]
            features[name] = value
        return features
