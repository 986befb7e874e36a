"""Features that are hashed as their columns are read, for a reader that has no use for values.

An event then holds packed ids in place of a map of values, which spares encoding and decoding
every cell. Such events are never sent to Kafka.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import NoneType
from typing import Any

import msgspec

from clickloop.ads import Ad, AdHasher
from clickloop.errors import BadRecord
from clickloop.features import FieldIds, Hasher, feature_name
from stream.files.coded import packed_rows
from stream.files.table import Column

Parser = Callable[[Any], Any]

_KEY = "clickloop/hashed"
_PLAIN = str, int, float, NoneType  # other cells can be equal, and yet be written apart
_LONG = 1024  # characters: a longer cell stays in its event, whose size has a limit


class _Hashed(msgspec.Struct, rename={"ids": _KEY}, gc=False):
    ids: bytes  # of every field but the first

    def __post_init__(self) -> None:
        if len(self.ids) % 8:
            raise ValueError(f"{_KEY} holds no ids")


_decode = msgspec.json.Decoder(_Hashed).decode


class ColumnHasher:
    def __init__(self, fields: Sequence[str], parsers: Mapping[str, Parser]) -> None:
        """`fields` is one side of a field list, and `parsers` are by its features' names."""
        self._ids = [
            FieldIds(field, partial(_value, parsers.get(feature_name(field))))
            for field in fields[1:]
        ]

    def __call__(self, columns: Mapping[str, Column], size: int) -> list[Any]:
        """Raises `ClickloopError` or `TypeError` unless every cell is plain and sound."""
        pairs = [(ids.__getitem__, columns.get(ids.name) or [None] * size) for ids in self._ids]
        if any(ids.kind == "set" for ids in self._ids):  # and so has any number of ids
            rows = map(b"".join, zip(*[list(map(*pair)) for pair in pairs], strict=True))
            return list(map(_Hashed, rows))
        return list(map(_Hashed, packed_rows(pairs)))


def _value(parse: Parser | None, cell: Any) -> Any:
    """As an event would have carried it."""
    if not isinstance(cell, _PLAIN) or (isinstance(cell, str) and len(cell) > _LONG):
        raise TypeError
    value = parse(cell) if parse else cell
    if not isinstance(value, str):
        value = msgspec.json.decode(msgspec.json.encode(value))
    return tuple(value) if isinstance(value, list) else value


class _FileHasher(Hasher):
    def many(self, identities: Iterable[str], values: Sequence[Mapping[str, Any]]) -> list[bytes]:
        hashed = [_KEY in own for own in values]
        if not any(hashed):
            return super().many(identities, values)
        if not all(hashed):
            return list(map(self, identities, values))
        try:
            return self.joined(identities, [[msgspec.convert(own, _Hashed).ids for own in values]])
        except msgspec.ValidationError as error:
            raise BadRecord(str(error)) from None


class FileAdHasher(AdHasher):
    """Also takes the ads, and with its `hasher` the contexts, that a `ColumnHasher` has hashed."""

    hasher = _FileHasher

    def __call__(self, ads: Sequence[Ad]) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
        try:
            hashed = [_decode(ad.features).ids for ad in ads]
        except (ValueError, RecursionError):
            return super().__call__(ads)
        ids = tuple([str(ad.ad_id) for ad in ads])
        return ids, tuple(self._hash.joined(ids, [hashed]))
