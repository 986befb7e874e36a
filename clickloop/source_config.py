"""`[source]`: how users' own columns and keys map onto the events."""

import codecs
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from clickloop.errors import ClickloopError, require


@dataclass(frozen=True)
class ClickSourceConfig:
    """Where click files differ from impression files."""

    request_id: str | None = None
    user_id: str | None = None
    time: str | None = None
    time_of_day: str | None = None
    time_format: str | None = None
    ad_id: str | None = None
    columns: tuple[str, ...] | None = None


@dataclass(frozen=True)
class SourceConfig:
    """The users' column, or dotted path, for each key of the events. "" means there is none."""

    request_id: str = "request_id"
    user_id: str = "user_id"
    time: str = "time"
    ads: str = "ads"
    candidates: str = "candidates"
    ad_id: str = "ad_id"
    clicked: str = "clicked"
    slot: str = "slot"
    bid: str = "bid"
    price: str = "price"
    floor: str = "floor"
    pctr: str = "pctr"
    shadow_pctr: str = "shadow_pctr"
    campaign: str = "campaign"
    budget: str = "budget"
    propensity: str = "propensity"
    event: str = ""
    context: dict[str, str] = field(default_factory=dict)
    ad: dict[str, str] = field(default_factory=dict)
    clicks: ClickSourceConfig = field(default_factory=ClickSourceConfig)
    anonymous: tuple[str | int, ...] = ()
    first_slot: int = 0
    time_of_day: str = ""
    time_format: str | None = None
    time_origin: str = "1970-01-01"
    time_zone: str = "UTC"
    delimiter: str | None = None
    quoted: bool | None = None
    columns: tuple[str, ...] | None = None
    encoding: str = "utf-8-sig"
    null: tuple[str, ...] = ("", "null", "NULL", "\\N")
    decimal: Literal[".", ","] | None = None
    lists: tuple[str, ...] = ()
    list_separator: str = ","
    label_separator: str = ""

    def __post_init__(self) -> None:
        require(
            self.delimiter is None or (len(self.delimiter) == 1 and self.delimiter not in '"\r\n'),
            "source.delimiter must be one character, and neither a quote nor a line break",
        )
        require(self.list_separator != "", "source.list_separator must not be empty")
        for name, check, example in (
            ("encoding", codecs.lookup, "cp1252"),
            ("time_origin", datetime.fromisoformat, "2026-01-31"),
            ("time_zone", lambda zone: zone == "UTC" or ZoneInfo(zone), "Europe/Oslo"),
        ):
            try:
                check(getattr(self, name))
            except (LookupError, ValueError, OSError):
                raise ClickloopError(
                    f'source.{name}: {getattr(self, name)!r} is not one such as "{example}"'
                ) from None
