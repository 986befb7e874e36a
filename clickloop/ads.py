"""Logged ads to packed ids, the same way for the join and for replay."""

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, Protocol

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest

from clickloop.errors import BadRecord
from clickloop.events import Decoder
from clickloop.features import Hasher
from clickloop.kafka_config import Encoding

_CACHED_BYTES = 128 * 2**20
_text, _packed = itemgetter(0), itemgetter(1)


class Ad(Protocol):
    ad_id: str | int
    features: Raw


class AdHasher:
    """Remembers each ad by a digest of its id and undecoded features, so it costs one look-up."""

    hasher = Hasher

    def __init__(self, fields: tuple[str, ...], encoding: Encoding) -> None:
        self._hash = self.hasher(fields)
        kind: Any = dict[str, Any] | None
        self._decode: Decoder[dict[str, Any] | None] = Decoder(kind, encoding)
        self._known: dict[int, tuple[str, bytes]] = {}
        self._nothing: bytes = getattr(msgspec, encoding).encode(None)
        self._size = 0

    def __call__(self, ads: Sequence[Ad]) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
        """The ads' ids as text, and their packed ids."""
        digests = [xxh3_64_intdigest(ad.features, hash(str(ad.ad_id))) for ad in ads]
        known: list[Any] = list(map(self._known.get, digests))
        if not all(known):
            new = {
                digest: ad for digest, ad, own in zip(digests, ads, known, strict=True) if not own
            }
            met = dict(zip(new, self._meet(list(new.values())), strict=True))
            self._known |= met
            known = list(map(met.get, digests, known))
        return tuple(map(_text, known)), tuple(map(_packed, known))

    def _meet(self, ads: list[Ad]) -> list[tuple[str, bytes]]:
        ids = [str(ad.ad_id) for ad in ads]
        try:
            values = self._decode.many([bytes(ad.features) or self._nothing for ad in ads])
            packed = self._hash.many(ids, [own or {} for own in values])
        except BadRecord as error:
            if len(ads) > 1:  # one by one, to name the ad
                return [self._meet([ad])[0] for ad in ads]
            raise BadRecord(f"the features of ad {ids[0]!r:.60}: {error}") from None
        self._size += sum(map(len, chain(ids, packed))) + 250 * len(ads)
        if self._size > _CACHED_BYTES:
            self._known.clear()
            self._size = 0
        return list(zip(ids, packed, strict=True))
