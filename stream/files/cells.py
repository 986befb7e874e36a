"""Times, numbers, flags, ids and lists as files spell them."""

import ast
import contextlib
import functools
import math
import re
import unicodedata
import warnings
from datetime import UTC, date, datetime, tzinfo
from typing import Any

import msgspec

from clickloop.errors import BadRecord
from clickloop.events import event_time
from stream.files.dates import NUMERIC_DATE, ORDERS, read_date
from stream.files.dates import Ambiguous as Ambiguous

MILLISECONDS_IN = {"d": 86_400_000, "h": 3_600_000, "s": 1000, "ms": 1, "us": 1e-3, "ns": 1e-6}
ABSENT = frozenset(("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "<NA>", "NaT", "-", "?"))
"""Missing numbers and users. A category may mean one of these."""
NULL = math.nan  # is written to JSON as null, where None would leave its key out

_YES = "1 1.0 1,0 true t yes y wahr vrai verdadero ja oui si sí click clicked"
_NO = "0 0.0 0,0 -1 -1.0 false f no n falsch faux falso nein non unclicked"
_NO += " no_click noclick not_clicked ignore ignored skip skipped"
FLAGS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
EVENTS = dict.fromkeys(("click", "clicks", "clicked", "clk", "ad_click"), True) | dict.fromkeys(
    ("impression", "impressions", "imp", "view", "show", "shown", "display", "ad_impression"), False
)
"""Whether a kind of event is a click."""

_NOBODY = re.compile(r"null|none|unknown|undefined|anonymous|\(not set\)|0{8}(-0+)+|", re.I)
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_MINUTE = re.compile(r"20\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d")
_ORNAMENTS = re.compile(r"[\s'$€£¥₹]")
_GROUPED = {
    ".": re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d+)?(e[-+]?\d+)?", re.I),
    ",": re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?(e[-+]?\d+)?", re.I),
}
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+[1-9]\d")
_WHOLE = re.compile(r"(\d+)\.0")
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^\s,]+)""")


def parse_time(value: Any, time_format: str | None, zone: tzinfo = UTC, origin: int = 0) -> int:
    """`time_format` is a unit, counted from `origin`; a date's order; or a `strptime` pattern."""
    if value is None:
        raise BadRecord("it has no time")
    if isinstance(value, date):
        value = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
    elif time_format in MILLISECONDS_IN or (time_format and time_format not in ORDERS):
        try:
            if unit := MILLISECONDS_IN.get(time_format):
                value = origin + round(float(str(value).replace(",", ".")) * unit)
            else:
                value = _strptime(parse_id(str(value)), time_format)
        except (ValueError, OverflowError, re.error) as error:
            raise BadRecord(
                f"time {value!r:.60} does not fit source.time_format: {error!s:.200}"
            ) from None
    elif isinstance(value, str) and not _NUMBER.fullmatch(value):
        value = _read_date(value, time_format) or value
    elif isinstance(value, str) and _MINUTE.fullmatch(value):
        raise Ambiguous(f'time {value} looks like a date: set source.time_format = "%Y%m%d%H%M"')
    if isinstance(value, datetime) and value.tzinfo is None:
        value = value.replace(tzinfo=zone)
    try:
        return event_time(value)
    except BadRecord as error:
        raise BadRecord(f"{error}; for another form, set source.time_format") from None


_strptime = functools.lru_cache(1024)(datetime.strptime)
_read_date = functools.lru_cache(1024)(read_date)


def parse_number(value: Any, name: str, decimal: str | None = None) -> float | None:
    """With no `decimal` mark given, a point is one, and a comma is where it can be nothing else."""
    if decimal == "," and isinstance(value, str):
        return _spelled_number(value, name, decimal)
    try:
        number = float(value)
    except (ValueError, TypeError, OverflowError):
        return _spelled_number(value, name, decimal)
    return None if math.isnan(number) else number


def _spelled_number(value: Any, name: str, decimal: str | None) -> float | None:
    if isinstance(value, str):
        if value in ABSENT or not value:
            return None
        text = unicodedata.normalize("NFKC", _ORNAMENTS.sub("", value.removesuffix("%")))
        readings = {
            float(text.replace("," if mark == "." else ".", "").replace(",", "."))
            for mark in decimal or (".," if "," in text or text.count(".") > 1 else ".")
            if _GROUPED[mark].fullmatch(text)
        }
        if len(readings) > 1:
            raise Ambiguous(
                f"{name} {value!r} could have decimals or thousands: "
                'set source.decimal to "." or ","'
            )
        if readings:
            return readings.pop() / (100 if "%" in value else 1)
    raise BadRecord(f"{name} is {value!r:.60}, which is not a number")


def parse_flag(value: Any, name: str) -> bool:
    """Whether a label says clicked. A count of clicks will do, and so will the click's time."""
    text = str(value).lower().replace(" ", "_")
    if text in FLAGS or text in EVENTS:
        return FLAGS.get(text) or EVENTS.get(text, False)
    if (count := parse_id(text)).isdecimal():
        return bool(count.strip("0"))
    if str(value) in ABSENT or text.startswith(("1970-01-01", "0000-00-00")):  # no click's time
        return False
    if NUMERIC_DATE.fullmatch(str(value)):
        return True
    raise BadRecord(f"{name} is {value!r:.60}, which is neither 0 nor 1")


def parse_id(value: Any) -> Any:
    """A column of integers with gaps is often saved as floats."""
    if isinstance(value, str):
        return value[:-2] if value[-2:] == ".0" and _WHOLE.fullmatch(value) else value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        return None if math.isnan(value) else str(int(value)) if value.is_integer() else value
    return value if value is None or isinstance(value, list | dict | bool) else str(value)


def exact_id(value: Any) -> Any:
    if isinstance(value, float) and 2**53 < abs(value) < math.inf:
        raise Ambiguous(f"id {value} is a float, which has lost its last digits: save ids as text")
    if isinstance(value, str) and "+" in value and _ROUNDED.fullmatch(value):
        raise Ambiguous(f"id {value} has been rounded, as by a spreadsheet: save ids as text")
    return parse_id(value)


def parse_request(value: Any) -> Any:
    """Rows with R's "NA" are not one page."""
    return None if isinstance(value, str) and value in ABSENT else exact_id(value)


def parse_user(value: Any) -> Any:
    """R's "NA" is not one user, and nor is the device id of all who refuse to be tracked."""
    nobody = isinstance(value, str) and (value in ABSENT or _NOBODY.fullmatch(value))
    return None if nobody else exact_id(value)


def parse_list(value: Any, separator: str) -> Any:
    """A cell such as `a|b`, or a list as JSON, Python, NumPy or PostgreSQL prints it."""
    if not isinstance(value, str):
        return value
    if value[:1] + value[-1:] in ("[]", "{}", "()"):
        found = _ITEM.findall(value[1:-1])
        return [None if bare in ("null", "None") else a or b or bare for a, b, bare in found]
    items = value.split(separator.strip() or None)
    return [item.strip() or None for item in items] if value else []


def unpacked(value: Any) -> Any:
    """What a cell holds, if it holds a map or a list of maps as JSON or Python prints them."""
    if isinstance(value, str) and value.startswith(("{", "[{", "[]")):
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
        with (
            contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            if isinstance(held := ast.literal_eval(value), dict | list):
                return held
    return value
