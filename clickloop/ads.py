"""Logged ads to packed ids, the same way for the join and for replay."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Raw

from clickloop.errors import BadRecord
from clickloop.events import Decoder
from clickloop.features import Hasher
from clickloop.kafka_config import Encoding

_CACHED_BYTES = 128 * 2**20


class Ad(Protocol):
    ad_id: str | int
    features: Raw


class AdHasher:
    """Remembers each ad with its undecoded features, so a familiar one costs one look-up."""

    def __init__(self, fields: tuple[str, ...], encoding: Encoding) -> None:
        self._hash = Hasher(fields)
        kind: Any = dict[str, Any] | None
        self._decode: Decoder[dict[str, Any] | None] = Decoder(kind, encoding)
        self._known: dict[str | int, tuple[Raw, str, bytes]] = {}
        self._size = 0

    def __call__(self, ads: Sequence[Ad]) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
        """The ads' ids as text, and their packed ids."""
        found = list(map(self._known.get, [ad.ad_id for ad in ads]))
        known = [
            own if own and own[0] == ad.features else self._meet(ad)
            for own, ad in zip(found, ads, strict=True)
        ]
        return tuple([own[1] for own in known]), tuple([own[2] for own in known])

    def _meet(self, ad: Ad) -> tuple[Raw, str, bytes]:
        if (known := self._known.get(ad.ad_id)) and known[0] == ad.features:  # earlier in the call
            return known
        ad_id, features = str(ad.ad_id), bytes(ad.features)
        try:
            packed = self._hash(ad_id, (self._decode(features) if features else None) or {})
        except BadRecord as error:
            raise BadRecord(f"the features of ad {ad_id!r:.60}: {error}") from None
        self._size += len(ad_id) + len(features) + len(packed) + 350
        if self._size > _CACHED_BYTES:
            self._known.clear()
            self._size = 0
        known = self._known[ad.ad_id] = Raw(features), ad_id, packed
        return known
