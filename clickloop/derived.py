"""The derived fields and their ids.

A server logs the values that it scored an ad with. The join packs their ids after the ad's own,
and training and replay then use those, so that they see just what the server saw.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from clickloop.features import VALUE_BITS, field_tag

DERIVED = tuple(
    f"derived.{name}:category"
    for name in (
        "hour",
        "ad_age",
        "impressions_1h",
        "click_ratio_1h",
        "impressions_24h",
        "click_ratio_24h",
        "times_seen",
        "since_seen",
        "since_clicked",
        "user_click_ratio",
        "since_last_page",
        "last_page_size",
        "affinity",
    )
)
"""The fields that `trainer.derived` works out for each example, each a small whole number."""

EDITIONS = ((), DERIVED[:12], DERIVED)
"""No fields, those of `derived/1`, and those of `derived/2`. An edition only adds to the last."""
NEWEST = len(EDITIONS) - 1

TAGS = tuple(((field_tag(field) ^ 2**23) - 2**23) << VALUE_BITS for field in DERIVED)
"""The top of each field's ids, as a signed 64-bit integer."""

_MIX = 0x2545F4914F6CDD1D  # stored versions depend on it


def derived_ids(tags: Any, values: Any) -> Any:
    """Of integers, or of arrays of int64."""
    return tags | ((values + (tags >> 20)) * _MIX >> 20 & 2**VALUE_BITS - 1)


def pack_derived(values: Sequence[int]) -> bytes:
    return b"".join(map(_pack, TAGS, values))


@lru_cache(4096)
def _pack(tag: int, value: int) -> bytes:
    return int(derived_ids(tag, value)).to_bytes(8, "little", signed=True)
