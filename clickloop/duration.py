"""Lengths of time, as settings hold them and as users write them."""

import re
import time
from typing import NewType

Duration = NewType("Duration", int)
"""Milliseconds. Users write "500ms", "5s", "10m", "2h" or "3d"."""

UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def parse_duration(text: object) -> Duration:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)|0", str(text).strip())
    if not match:
        raise ValueError(f'{text!r} is not a duration such as "500ms", "5s", "10m", "2h" or "3d"')
    return Duration(round(float(match[1]) * UNITS[match[2]]) if match[1] else 0)


def wall_time() -> int:
    """Epoch milliseconds."""
    return time.time_ns() // 10**6
