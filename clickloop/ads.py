"""Logged ads to packed ids, the same way for the join and for replay."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Protocol

import msgspec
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
        self._nothing: bytes = getattr(msgspec, encoding).encode(None)
        self._size = 0

    def __call__(self, ads: Sequence[Ad]) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
        """The ads' ids as text, and their packed ids."""
        found = list(map(self._known.get, [ad.ad_id for ad in ads]))
        known: list[Any] = [
            own if own and own[0] == ad.features else None
            for own, ad in zip(found, ads, strict=True)
        ]
        if not all(known):
            met = iter(self._meet([ad for own, ad in zip(known, ads, strict=True) if not own]))
            known = [own or next(met) for own in known]
        return tuple([own[1] for own in known]), tuple([own[2] for own in known])

    def _meet(self, ads: list[Ad]) -> list[tuple[Raw, str, bytes]]:
        ids, features = [str(ad.ad_id) for ad in ads], [bytes(ad.features) for ad in ads]
        try:
            values = self._decode.many([own or self._nothing for own in features])
            packed = self._hash.many(ids, [own or {} for own in values])
        except BadRecord as error:
            if len(ads) > 1:  # one by one, to name the ad
                return [self._meet([ad])[0] for ad in ads]
            raise BadRecord(f"the features of ad {ids[0]!r:.60}: {error}") from None
        self._size += sum(map(len, chain(ids, features, packed))) + 350 * len(ads)
        if self._size > _CACHED_BYTES:
            self._known.clear()
            self._size = 0
        met = list(zip(map(Raw, features), ids, packed, strict=True))
        self._known.update(zip([ad.ad_id for ad in ads], met, strict=True))
        return met
