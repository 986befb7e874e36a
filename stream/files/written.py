"""Rows of JSON that are events already, and are passed on as they were written."""

from collections.abc import Set
from types import GenericAlias
from typing import Any

import msgspec

from clickloop.events import CLICKS, PAGES, Decoder, event_time, user_text
from stream.files.cells import parse_time
from stream.files.lookup import KEYS, Values
from stream.files.shown import NUMBERS
from stream.files.stage import Staged

_CLICK_KEYS = frozenset(("request_id", "user_id", "time", "ad_id"))
_PAGE_KEYS = _CLICK_KEYS - {"ad_id"} | {"context", "ads", "candidates", "model"}
_AD_KEYS = frozenset(("ad_id", "features", "campaign", *NUMBERS))

encode_event = msgspec.json.Encoder(enc_hook=str).encode
decode_event = Decoder(dict[str, Any], "json")
"""Raises `BadRecord`, since a line that was only skimmed may hold a number out of range."""


def _only(keys: Set[str], *typed: tuple[Any, ...]) -> Any:
    """A map with no other keys. Values that are not `typed` are left undecoded."""
    rest = [(key, msgspec.Raw, msgspec.Raw()) for key in keys - {own[0] for own in typed}]
    fields: Any = [*typed, *rest]
    return msgspec.defstruct("Event", fields, forbid_unknown_fields=True, kw_only=True, gc=False)


_HEAD = ("request_id", str | int), ("time", int), ("user_id", Any, None)
_SKIM = (
    msgspec.json.Decoder(_only(_PAGE_KEYS, *_HEAD, ("ads", GenericAlias(list, _only(_AD_KEYS))))),
    msgspec.json.Decoder(_only(_CLICK_KEYS, *_HEAD, ("ad_id", str | int))),
)


def skimmed(origin: str, line: bytes, clicks: bool) -> Staged | None:
    """Spares decoding a whole line, if it has only an event's own keys and a sound time."""
    try:
        event = _SKIM[clicks].decode(line if line.isascii() else line.decode())
        time, user_id = event_time(event.time), user_text(event.user_id)
    except (ValueError, RecursionError):
        return None
    kind, lacking = (CLICKS, not user_id) if clicks else (PAGES, False)
    return Staged(time, kind, str(event.request_id), user_id, origin, line, b"", lacking)


def is_event(values: Values, clicks: bool, wanted: Set[str]) -> bool:
    """Whether it has no key but an event's own that would be read, as a label or a feature is."""

    def maps_any(values: Values, own: frozenset[str]) -> bool:
        return not own.issuperset(values) and any(
            KEYS[key] in wanted for key in values.keys() - own
        )

    if values.get("request_id") is None or "time" not in values:
        return False
    if clicks:
        return "ad_id" in values and not maps_any(values, _CLICK_KEYS)
    ads = values.get("ads") or []
    return not maps_any(values, _PAGE_KEYS) and not (
        isinstance(ads, list) and any(isinstance(ad, dict) and maps_any(ad, _AD_KEYS) for ad in ads)
    )


def as_written(origin: str, event: Values, data: bytes | None, clicks: bool) -> Staged:
    """`data` is the event's JSON, where that is at hand."""
    time, user_id = parse_time(event["time"], None), user_text(event.get("user_id"))
    if data is None or time != event["time"]:
        data = encode_event(event | {"time": time})
    kind, lacking = (CLICKS, not user_id or event["ad_id"] is None) if clicks else (PAGES, False)
    return Staged(time, kind, str(event["request_id"]), user_id, origin, data, b"", lacking)
