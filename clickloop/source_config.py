"""`[source]`: how users' own columns and keys map onto the events."""

from dataclasses import dataclass, field

from clickloop.errors import require


@dataclass(frozen=True)
class ClickSourceConfig:
    """Where click files differ from impression files."""

    request_id: str | None = None
    user_id: str | None = None
    time: str | None = None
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
    context: dict[str, str] = field(default_factory=dict)
    ad: dict[str, str] = field(default_factory=dict)
    clicks: ClickSourceConfig = field(default_factory=ClickSourceConfig)
    time_format: str | None = None
    delimiter: str | None = None
    columns: tuple[str, ...] | None = None
    encoding: str = "utf-8-sig"
    null: tuple[str, ...] = ("", "null", "NULL", "\\N")
    list_separator: str = ","

    def __post_init__(self) -> None:
        require(
            self.delimiter is None or len(self.delimiter) == 1,
            "source.delimiter must be one character",
        )
        require(self.list_separator != "", "source.list_separator must not be empty")
