"""Which column has the time, and how it is spelled."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from clickloop.errors import BadRecord
from clickloop.events import milliseconds
from stream.files.cells import parse_time
from stream.files.dates import NUMERIC_DATE, ORDERS, Ambiguous
from stream.guess import names
from stream.guess.column import Column

_COMPACT = {
    6: ("%y%m%d",),
    8: ("%Y%m%d", "%y%m%d%H"),
    10: ("%Y%m%d%H", "%y%m%d%H%M"),
    12: ("%Y%m%d%H%M", "%y%m%d%H%M%S"),
    14: ("%Y%m%d%H%M%S",),
    17: ("%Y%m%d%H%M%S%f",),
    20: ("%Y%m%d%H%M%S%f",),
}
_PATTERNS = ("%d/%b/%Y:%H:%M:%S %z", "%Y-%m-%d-%H", "%Y-%m-%d_%H-%M-%S", "%Y%m%d_%H%M%S")
_SPREADSHEET, _ANY_DAY = "1899-12-30", "2020-01-01"
_EARLIEST = milliseconds("2000-01-01")
_NUMBER = re.compile(r"\d+([.,]\d+)?([eE]\+?\d+)?")
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?", re.I)


class Spelling(NamedTuple):
    format: str | None
    origin: str | None = None
    doubt: str = ""
    settled: bool = True  # if not, the user must choose

    def read(self, value: Any) -> int | None:
        with contextlib.suppress(BadRecord, Ambiguous):
            origin = milliseconds(self.origin) if self.origin else 0
            return parse_time(value, self.format, UTC, origin)
        return None

    def times(self, values: Iterable[Any]) -> list[int]:
        return [time for time in map(self.read, values) if time and time >= _EARLIEST]


def spelling(column: Column, more: Callable[[], Iterable[Any]] = tuple) -> Spelling | None:
    """None if it holds no times. `more` reads on through the logs, should these not settle it."""
    values, named = column.some, bool(names.TIME.search(column.words))
    if not values or column.is_list:
        return None
    least = len(values) * (0.6 if named else 0.95)
    if column.share(_NUMBER.fullmatch) >= 0.6:
        return _of_numbers(column, named, least)
    if sum(bool(re.search(r"\d\D+\d", str(value))) for value in values) < least:
        return None
    dates = [m for value in values if (m := NUMERIC_DATE.fullmatch(str(value))) and len(m[1]) < 4]
    if len(dates) >= least:
        return _of_dates(column, least, more)
    for pattern in (None, *_PATTERNS):
        found = Spelling(pattern)
        exact = pattern or not re.fullmatch(r"[\d-]+-\d\d-\d\d-\d\d", str(values[0]))
        if exact and len(found.times(values)) >= least:
            return found
    try:
        parse_time(values[0], None)
    except Ambiguous as error:
        return Spelling(None, doubt=str(error), settled=False) if named else None
    except BadRecord:
        pass
    return None


def _of_numbers(column: Column, named: bool, least: float) -> Spelling | None:
    values = [str(text) for text in list(column.counts)[:: len(column.counts) // 300 + 1]]
    values = [value for value in values if _NUMBER.fullmatch(value)]
    digits = len(values[len(values) // 2])
    compact = [Spelling(p) for p in _COMPACT.get(digits, ()) if named or digits > 6]
    compact = compact[:: -1 if "hour" in column.words and digits == 8 else 1]
    epochs = [Spelling(unit) for unit in ("s", "ms", "us", "ns")]
    # Many epoch times in a row would not all happen to be dates as well.
    options = compact + epochs if len(values) >= 20 or digits != 10 else epochs + compact
    fits = {option: _exact_times(option, values) for option in options}
    most = max(map(len, fits.values()))
    if most >= least * len(values) / len(column.some):
        best, *others = [option for option, times in fits.items() if len(times) == most]
        if not named and (names.is_id(column.name) or max(fits[best]) - min(fits[best]) > 4e10):
            return None
        day = datetime.fromtimestamp(fits[best][0] / 1000, UTC).strftime("%Y-%m-%d %H:%M")
        doubt = others and f'{values[0]} is taken as {day}; "{others[0].format}" also fits'
        return best._replace(doubt=doubt or "")
    if not re.fullmatch(r"(event |log )?(time ?stamp|ts|time|date ?time|date|datum)", column.words):
        return None
    serial = Spelling("d", _SPREADSHEET, "taken as a spreadsheet's count of days")
    counted = "date" in column.words or any(not value.isdecimal() for value in values)
    if counted and len(serial.times(values)) == len(values):
        return serial
    largest = max(float(value.replace(",", ".")) for value in values)
    if 31 < largest < 1e11:
        unit = "s" if largest < 1e8 else "ms"
        return Spelling(unit, _ANY_DAY, f'these count from no known date, and "{unit}" is a guess')
    return None


def _exact_times(option: Spelling, values: list[str]) -> list[int]:
    """`strptime` would read a month or a day from one digit."""

    def exact(value: str, time: int) -> bool:
        pattern = option.format or ""
        written = datetime.fromtimestamp(time / 1000, UTC).strftime(pattern)
        return "%" not in pattern or written[:17].startswith(value[:17])

    return [time for value in values for time in option.times([value]) if exact(value, time)]


def _of_dates(column: Column, least: float, more: Callable[[], Iterable[Any]]) -> Spelling | None:
    """Such as 03/11/2023, where only a 13th or later tells the day from the month."""
    days = list({text.split()[0]: text for text in column.counts}.values())
    fits = {order: Spelling(order).times(days) for order in ORDERS}
    most = max(map(len, fits.values()))
    orders = [order for order, times in fits.items() if len(times) == most]
    if len(Spelling(orders[0]).times(column.some)) < least:
        return None
    seen = {day.split()[0] for day in days}
    for value in itertools.islice(more(), 2_000_000) if len(orders) > 1 else ():
        if (day := str(value).partition(" ")[0]) not in seen:
            seen.add(day)
            orders = [order for order in orders if Spelling(order).times([value])] or orders
            if len(orders) == 1:
                break
    if len(orders) == 1:
        return Spelling(orders[0])
    choices = " or ".join(f'"{order}"' for order in orders)
    spans = {order: max(fits[order]) - min(fits[order]) for order in orders}
    first, second = sorted(orders, key=spans.__getitem__)[:2]
    if 5 * spans[first] < spans[second]:
        return Spelling(first, doubt=f'{days[0]} may be {choices}; "{first}" keeps the days close')
    return Spelling(first, doubt=f"{days[0]} may be {choices}: set it to one", settled=False)


def with_clock(date: Column, columns: Sequence[Column]) -> tuple[Column, Column] | None:
    """For a column of bare dates: the one with the time of day, and the two put together."""
    if any(":" in str(value) or len(str(value)) > 18 for value in date.some):
        return None
    for clock in columns:
        hours = clock.words in ("hour", "hour of day") and clock.share(str.isdecimal) == 1
        if clock is not date and (hours or clock.share(_CLOCK.fullmatch) >= 0.6):
            pairs = zip(date.texts, clock.texts, strict=True)
            values = [day and f"{day} {time}" + ":00" * hours for day, time in pairs]
            return clock, Column(date.name, values)
    return None
