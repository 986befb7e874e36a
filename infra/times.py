"""Times as users type them on the command line."""

import contextlib

from clickloop.duration import parse_duration, wall_time
from clickloop.errors import BadRecord, ClickloopError, require
from clickloop.events import milliseconds


def time_span(start: str | None, end: str | None, option: str) -> tuple[int, int]:
    span = _time(start, option) if start else 0, _time(end, option) if end else 2**62
    require(span[0] < span[1], f"{option}: {start} is not before {end}")
    return span


def _time(text: str, option: str) -> int:
    """ISO 8601, epoch milliseconds, "now", or a duration before now."""
    with contextlib.suppress(ValueError):
        return wall_time() - (0 if text == "now" else parse_duration(text))
    with contextlib.suppress(BadRecord):
        if (moment := milliseconds(text)) >= 10**11:
            return moment
    raise ClickloopError(
        f"{option}: {text!r} is not a time such as 2026-01-31T09:00, epoch milliseconds, "
        '"now", or 2h for two hours ago'
    )
