"""Dates as people spell them. One that has two readings is refused."""

import re
from datetime import datetime
from typing import Any

from dateutil import parser

from clickloop.errors import ClickloopError

ORDERS = {"day first": (2, 1, 0), "month first": (2, 0, 1), "year first": (0, 1, 2)}
"""The places of the year, the month and the day."""

NUMERIC_DATE = re.compile(r"(\d{1,4})[-/.] ?(\d{1,2})[-/.] ?(\d{1,4})(?:[ T,]+(.*))?")

_YEAR_FIRST = re.compile(r"(\d{4}|\d{8})\D")
_NAMED_OFFSET = re.compile(r"(?:UTC|GMT)([+-]\d[\d:]*)(?: \(.*\))?")  # dateutil would flip its sign


class Ambiguous(ClickloopError):
    """A value has two readings. Others like it would be misread, so the whole file is refused."""


def read_date(text: str, order: str | None = None) -> datetime | None:
    """`order` is one of `ORDERS`, and settles dates such as 03/11/23."""
    if parts := NUMERIC_DATE.fullmatch(text):
        order = "year first" if len(parts[1]) == 4 else order
        if order:
            year, month, day = (parts[place + 1] for place in ORDERS[order])
            year = f"20{year}" if len(year) == 2 else year
            if int(month) > 12 or len(year) != 4:
                return None
            text = f"{year}-{month:0>2}-{day:0>2} {parts[4] or ''}".strip()
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return _spelled(_NAMED_OFFSET.sub(r"\1", text), order)


def _spelled(text: str, order: str | None) -> datetime | None:
    if len(text) > 60:
        return None
    settled = {order.replace(" ", ""): True} if order in ("day first", "year first") else {}
    settled = {} if _YEAR_FIRST.match(text) else settled
    try:
        # Under two defaults, a part that the text leaves out shows as a difference.
        first, again = (_parse(text, default=datetime(n, n, n), **settled) for n in (1, 2))
        orders = () if order or _YEAR_FIRST.match(text) else ("dayfirst", "yearfirst")
        others = [_parse(text, **{other: True}) for other in orders]
    except (ValueError, ArithmeticError):
        return None
    if first != again:
        return None
    if any(other != first for other in others):
        raise Ambiguous(
            f"time {text!r} could have its year, its day or its month first: "
            'set source.time_format to "day first", "month first" or "year first"'
        )
    return first


def _parse(text: str, **options: Any) -> datetime:
    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise Ambiguous(
                f"time {text!r} names a zone that has several meanings: set source.time_zone, "
                f'and source.time_format to a pattern such as "%Y-%m-%d %H:%M:%S {name}"'
            )
        return offset

    date: datetime = parser.parse(text, tzinfos=zone, **options)
    return date
