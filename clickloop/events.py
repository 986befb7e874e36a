"""Impressions and clicks as ad servers send them, and the checks that they must pass."""

import reprlib
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec

from clickloop.derived import EDITIONS
from clickloop.errors import BadRecord
from clickloop.kafka_config import Encoding

PAGES, CLICKS = 0, 1
"""The two kinds of event, in the order in which they apply at equal times."""

MAX_RECORD_BYTES = 1_000_000
MAX_ID = 1024  # characters
MAX_ADS = 1000
MAX_CLOCK_LEAD = 600_000  # ms
EARLIEST_TIME = 10**11  # 1973 in milliseconds, and far beyond any date in seconds

END_MARKER = b"clickloop/1 end of feed at "
"""With a time appended, tells the worker that a finite feed has no more events."""
PULSE_MARKER = b"clickloop/1 the adapter is up to date"
"""Tells the worker that, if the inputs are quiet, so are the topics that they are adapted from."""
FORGET_MARKER = b"clickloop/1 forget "
"""With a user's id appended, tells the worker to erase that user's state."""

_IF_JSON = 'set kafka.format = "json", or send MessagePack'
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

Id = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID)] | int
UserId = Annotated[str, msgspec.Meta(max_length=MAX_ID)] | int | None
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)] | None
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)] | None


_Values = list[Annotated[int, msgspec.Meta(ge=-(2**15), lt=2**15)]]
Derived1 = Annotated[
    _Values, msgspec.Meta(min_length=len(EDITIONS[1]), max_length=len(EDITIONS[1]))
]
Derived2 = Annotated[
    _Values, msgspec.Meta(min_length=len(EDITIONS[2]), max_length=len(EDITIONS[2]))
]

NO_FEATURES = msgspec.Raw()


class Ad(msgspec.Struct, gc=False, omit_defaults=True):
    ad_id: Id
    features: msgspec.Raw = NO_FEATURES  # left undecoded, since the same ads keep coming back
    slot: Annotated[int, msgspec.Meta(ge=0)] | None = None
    bid: Amount = None
    price: Amount = None
    floor: Amount = None
    pctr: Probability = None
    derived: Derived2 | None = msgspec.field(default=None, name="derived/2")  # as it was scored
    derived_1: Derived1 | None = msgspec.field(default=None, name="derived/1")


Ads = Annotated[list[Ad], msgspec.Meta(max_length=MAX_ADS)] | None


class Impression(msgspec.Struct, gc=False):
    request_id: Id
    time: Any
    user_id: UserId = None
    context: dict[str, Any] | None = None
    ads: Ads = None


class Bidder(Ad, gc=False):
    """An ad as replay reads it."""

    shadow_pctr: Probability = None
    earlier_pctrs: Annotated[list[Probability], msgspec.Meta(max_length=255)] | None = None
    campaign: UserId = None
    budget: Amount = None
    propensity: Probability = None


class Served(msgspec.Struct, gc=False, frozen=True):
    """What `clickloop serve` adds to the impressions that it logs."""

    auction: dict[str, int | float]  # with the reserves that were drawn for this request


class Bidders(msgspec.Struct, gc=False):
    """An impression as replay reads it, with the ads that lost."""

    context: dict[str, Any] | None = None
    ads: list[Bidder] | None = None
    candidates: list[Bidder] | None = None
    served: Served | None = msgspec.field(default=None, name="served/1")
    model: Any = None


class Click(msgspec.Struct, gc=False):
    request_id: Id
    time: Any
    ad_id: Id
    user_id: UserId = None


class Decoder[T]:
    """Bytes to one checked type, or a `BadRecord` that says what is wrong with them."""

    def __init__(self, kind: type[T], encoding: Encoding, if_json: str = _IF_JSON) -> None:
        """`if_json` is the remedy for JSON where MessagePack was expected."""
        self._encoding = encoding
        self._if_json = if_json
        self._decode = getattr(msgspec, encoding).Decoder(kind).decode

    def __call__(self, data: bytes) -> T:
        return self.many((data,))[0]

    def many(self, records: Iterable[bytes]) -> list[T]:
        events, decode = [], self._decode
        for data in records:
            if len(data) > MAX_RECORD_BYTES:
                raise BadRecord(f"{len(data):,} bytes is over the limit of {MAX_RECORD_BYTES:,}")
            try:
                events.append(decode(data))
            except RecursionError:
                raise BadRecord("it is nested too deeply") from None
            except ValueError as error:
                raise BadRecord(self._explain(data, error)) from None
        return events

    def _explain(self, data: bytes, error: ValueError) -> str:
        if not data:
            return "the record is empty"
        if self._encoding == "msgpack" and data.startswith(b"{"):
            return f"it looks like JSON: {self._if_json}"
        return str(error)


def event_time(value: object) -> int:
    """Epoch milliseconds from a number or ISO 8601. A time with no zone is UTC."""
    millis = value if type(value) is int else milliseconds(value)
    if millis < EARLIEST_TIME:
        raise BadRecord(f"time {value} is before 1973: give epoch milliseconds, not seconds")
    if millis > time.time() * 1000 + MAX_CLOCK_LEAD:
        raise BadRecord(f"time {value} is in the future: check its unit and the sender's clock")
    return millis


def event_times(values: list[Any]) -> list[int]:
    """Of whole numbers, only the extremes need checking."""
    if set(map(type, values)) != {int}:
        return list(map(event_time, values))
    event_time(min(values))
    event_time(max(values))
    return values


def milliseconds(value: object) -> int:
    try:
        if isinstance(value, str):
            number = value.replace(".", "", 1).isdigit()
            value = float(value) if number else datetime.fromisoformat(value)
        if isinstance(value, float):
            return int(value)
    except (ValueError, OverflowError):
        pass
    if isinstance(value, datetime):
        return (value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH) // _MILLISECOND
    raise BadRecord(f"time {reprlib.repr(value)} is neither epoch milliseconds nor ISO 8601")


def user_text(user_id: UserId) -> str:
    """A user's id as a string, which is empty for an anonymous page."""
    return "" if user_id is None else str(user_id)


def partition_key(user_id: UserId, request_id: Id) -> bytes:
    return (user_text(user_id) or str(request_id)).encode()
