"""Logged ads to packed ids, the same way for the join and for replay."""

from typing import Any

from clickloop.config import Encoding
from clickloop.errors import BadRecord
from clickloop.events import Ad, Decoder
from clickloop.features import Hasher

_CACHED_BYTES = 128 * 2**20


class AdHasher:
    """Remembers each ad by its undecoded features, so a familiar one costs one look-up."""

    def __init__(self, fields: tuple[str, ...], encoding: Encoding) -> None:
        self._hash = Hasher(fields)
        kind: Any = dict[str, Any] | None
        self._decode: Decoder[dict[str, Any] | None] = Decoder(kind, encoding)
        self._known: dict[tuple[str | int, bytes], tuple[str, bytes]] = {}
        self._size = 0

    def __call__(self, ads: list[Ad]) -> list[tuple[str, bytes]]:
        """Each ad's id as text, and its packed ids."""
        known = self._known
        return [known.get(key := (ad.ad_id, bytes(ad.features))) or self._meet(key) for ad in ads]

    def _meet(self, key: tuple[str | int, bytes]) -> tuple[str, bytes]:
        ad_id, features = str(key[0]), key[1]
        try:
            packed = self._hash(ad_id, (self._decode(features) if features else None) or {})
        except BadRecord as error:
            raise BadRecord(f"the features of ad {ad_id!r:.60}: {error}") from None
        self._size += len(ad_id) + len(features) + len(packed) + 350
        if self._size > _CACHED_BYTES:
            self._known.clear()
            self._size = 0
        hashed = self._known[key] = ad_id, packed
        return hashed
