"""Times, numbers and flags as files spell them."""

import math
import re
from datetime import datetime
from typing import Any

from dateutil import parser

from clickloop.errors import BadRecord, ClickloopError
from clickloop.events import event_time

_MILLISECONDS_IN = {"s": 1000, "ms": 1, "us": 1e-3, "ns": 1e-6}
_FLAGS = {"1": True, "true": True, "yes": True, "y": True, "t": True, "1.0": True}
_FLAGS |= dict.fromkeys(("0", "false", "no", "n", "f", "0.0", "-1"), False)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_YEAR_FIRST = re.compile(r"\d{4}\D")
_NAMED_OFFSET = re.compile(r"(?:UTC|GMT)([+-]\d[\d:]*)(?: \(.*\))?")  # dateutil would flip its sign
_WHOLE = re.compile(r"(\d+)\.0")
_ABSENT = frozenset(("NA", "N/A", "NaN", "nan", "None"))  # a category may mean one of these


class Ambiguous(ClickloopError):
    """A value has two readings. Others like it would be misread, so the whole file is refused."""


def parse_time(value: Any, time_format: str | None) -> int:
    """`time_format` is an epoch unit or a `strptime` pattern."""
    if value is None:
        raise BadRecord("it has no time")
    if time_format is not None and not isinstance(value, datetime):
        try:
            if time_format in _MILLISECONDS_IN:
                return event_time(round(float(value) * _MILLISECONDS_IN[time_format]))
            value = datetime.strptime(str(value), time_format)
        except (ValueError, TypeError, OverflowError) as error:
            raise BadRecord(
                f"time {value!r:.60} does not fit source.time_format: {error}"
            ) from None
    try:
        return event_time(value)
    except BadRecord as error:
        if isinstance(value, str) and (spelled := _spelled_date(value)):
            return event_time(spelled)
        raise BadRecord(f"{error}; for another form, set source.time_format") from None


def _spelled_date(text: str) -> datetime | None:
    text = _NAMED_OFFSET.sub(r"\1", text)
    if len(text) > 60 or text.replace(".", "", 1).isdigit():
        return None
    try:
        # Under two defaults, a part that the text leaves out shows as a difference.
        first, again = (_read_date(text, default=datetime(n, n, n)) for n in (1, 2))
        orders = () if _YEAR_FIRST.match(text) else ("dayfirst", "yearfirst")
        others = [_read_date(text, **{order: True}) for order in orders]
    except (ValueError, OverflowError):
        return None
    if first != again:
        return None
    if any(other != first for other in others):
        raise Ambiguous(
            f"time {text!r} could have its year, its day or its month first: "
            'set source.time_format, as in "%d/%m/%Y %H:%M:%S"'
        )
    return first


def _read_date(text: str, **options: Any) -> datetime:
    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise Ambiguous(
                f"time {text!r} names a zone that has several meanings: give its offset"
            )
        return offset

    date: datetime = parser.parse(text, tzinfos=zone, **options)
    return date


def parse_number(value: Any, name: str) -> float | None:
    try:
        number = float(value)
    except (ValueError, TypeError, OverflowError):
        return _spelled_number(value, name)
    return None if math.isnan(number) else number


def _spelled_number(value: Any, name: str) -> float | None:
    if isinstance(value, str) and value in _ABSENT:
        return None
    if isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value):
        if _THOUSANDS.fullmatch(value):
            raise Ambiguous(
                f"{name} {value!r} could have decimals or thousands: write it with a point"
            )
        return float(value.replace(",", "."))
    raise BadRecord(f"{name} is {value!r:.60}, which is not a number")


def parse_flag(value: Any, name: str) -> bool:
    """Whether a label says clicked. A count of clicks will do."""
    text = str(value).lower()
    if text not in _FLAGS and not text.isdigit():
        raise BadRecord(f"{name} is {value!r:.60}, which is neither 0 nor 1")
    return _FLAGS[text] if text in _FLAGS else int(text) > 0


def parse_id(value: Any) -> Any:
    """A column of integers with gaps is often saved as floats."""
    if isinstance(value, str):
        return value[:-2] if _WHOLE.fullmatch(value) else value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        return None if math.isnan(value) else str(int(value)) if value.is_integer() else value
    return value if value is None or isinstance(value, list | dict | bool) else str(value)


def parse_user(value: Any) -> Any:
    """R's "NA" is not one user."""
    return None if isinstance(value, str) and value in _ABSENT else parse_id(value)
