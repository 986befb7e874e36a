"""Feature values to stable 64-bit ids.

An id's top 24 bits name its field and the rest hash its value, so packed ids can be read under any
field list. A packed context starts with its `user_id`, and a packed ad with its `ad_id`, so packed
ads can be joined end to end and split again. Stored state and versions depend on these hashes.
"""

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle, pairwise
from typing import Any

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from clickloop.config import FeatureKind, FeaturesConfig
from clickloop.errors import BadRecord, ClickloopError

VALUE_BITS = 40
MAX_IDS = 2048  # in one ad, or one context

_CACHED_VALUES = 50_000
_MISSING = "\0"
_FLAGS = {"true": "1", "false": "0"}
_CJK = "\u3040-\u30ff\u3400-\u9fff"  # written without spaces, so each character is a word
_WORD = re.compile(rf"[{_CJK}]|[^\W{_CJK}]+")


@dataclass(frozen=True)
class Fields:
    """Field names, as in "ad.category:set", in the order that a model reads them."""

    context: tuple[str, ...]
    ad: tuple[str, ...]

    @classmethod
    def of(cls, features: FeaturesConfig) -> "Fields":
        fields = cls(
            _names("context", "user_id", features.context), _names("ad", "ad_id", features.ad)
        )
        names: dict[int, str] = {}
        for name in fields.context + fields.ad:
            if (other := names.setdefault(field_tag(name), name)) != name:
                raise ClickloopError(f"features {other} and {name} hash alike: rename one")
        return fields

    def __or__(self, other: "Fields") -> "Fields":
        """Ids packed under the union can be read under either list."""
        context, ad = self.context + other.context, self.ad + other.ad
        return Fields(tuple(dict.fromkeys(context)), tuple(dict.fromkeys(ad)))

    def __str__(self) -> str:
        return "\n".join(self.context + self.ad)


def _names(side: str, first: str, kinds: Mapping[str, FeatureKind]) -> tuple[str, ...]:
    return (f"{side}.{first}:category", *(f"{side}.{n}:{kinds[n]}" for n in sorted(kinds)))


def feature_name(field: str) -> str:
    return field.rpartition(":")[0].partition(".")[2]


def field_tag(field: str) -> int:
    return xxh3_64_intdigest(field.encode()) >> VALUE_BITS


def _category(value: Any) -> list[str]:
    # Equal values must give equal words, as they share a place in the cache: 1, 1.0 and True.
    if isinstance(value, str):
        return [_FLAGS.get(value.lower(), value)]
    if isinstance(value, int):
        return [str(int(value))]
    if isinstance(value, float):
        return [] if math.isnan(value) else [str(int(value) if value.is_integer() else value)]
    raise ValueError


def _number(value: Any) -> list[str]:
    """The sign and floor(log2 |x|): buckets that need no knowledge of the range."""
    number = float(value)
    if math.isnan(number):
        return []
    if number == 0 or math.isinf(number):
        return [str(number + 0.0)]
    return [f"{'-' if number < 0 else '+'}{math.frexp(number)[1] - 1}"]


def _set(value: Any) -> list[str]:
    members = value if isinstance(value, tuple) else (value,)
    return sorted({word for member in members if member is not None for word in _category(member)})


def _text(value: Any) -> list[str]:
    words = _WORD.findall(" ".join(_category(value)).casefold())
    return words + [f"{first} {second}" for first, second in pairwise(words)]


_WORDS: dict[str, Callable[[Any], list[str]]] = {
    "category": _category,
    "number": _number,
    "set": _set,
    "text": _text,
}


class FieldIds(dict[Any, bytes]):
    """One field's packed ids by value, worked out on first sight."""

    __slots__ = ("_read", "_top", "_words", "field", "kind", "name", "tag")

    def __init__(self, field: str, read: Callable[[Any], Any] | None = None) -> None:
        """With `read`, they are by whatever that makes a value of."""
        self.field, _, self.kind = field.rpartition(":")
        self.name, self._read = feature_name(field), read
        self.tag = field_tag(field)
        self._words = _WORDS[self.kind]
        self._top = self.tag.to_bytes(3, "little")

    def __missing__(self, value: Any) -> bytes:
        try:
            read = self._read(value) if self._read else value
            words = [] if read is None else self._words(read)
        except (ValueError, TypeError, OverflowError):
            raise self.wrong(value) from None
        one = len(words) == 1
        packed = self.pack(words[0]) if one else b"".join(map(self.pack, words or [_MISSING]))
        if len(self) >= _CACHED_VALUES:
            self.clear()
        if len(packed) <= 512 and (type(value) is float or len(str(value)) <= 1024):
            self[value] = packed
        return packed

    def pack(self, word: str) -> bytes:
        """The hash's top `VALUE_BITS` beneath the tag, in little-endian order."""
        return xxh3_64_digest(word.encode(), self.tag)[4::-1] + self._top

    def wrong(self, value: Any) -> BadRecord:
        return BadRecord(
            f"feature {self.field} is {reprlib.repr(value)}, which is not a {self.kind}"
        )


_ids_of = cache(FieldIds)  # one for each field, however many hashers a process has


class Hasher:
    """Packs the ids of one side of a field list: `Fields.context` or `Fields.ad`."""

    def __init__(self, fields: tuple[str, ...]) -> None:
        self._first, *self._rest = map(_ids_of, fields)
        self._names = [ids.name for ids in self._rest]
        self._has_sets = any(ids.kind == "set" for ids in self._rest)

    def __call__(self, identity: str, values: Mapping[str, Any]) -> bytes:
        return self.many((identity,), (values,))[0]

    def many(self, identities: Iterable[str], values: Sequence[Mapping[str, Any]]) -> list[bytes]:
        names = self._names
        found = [own.get(name) for own in values for name in names]
        if self._has_sets:
            found = [tuple(value) if type(value) is list else value for value in found]
        try:
            ids = iter(list(map(dict.__getitem__, cycle(self._rest), found)))
        except TypeError:  # a list or a map, where none belongs
            for field, value in zip(cycle(self._rest), found):
                try:
                    hash(value)
                except TypeError:
                    raise field.wrong(value) from None
            raise
        return self.joined(identities, [ids] * len(names))

    def joined(self, identities: Iterable[str], parts: Sequence[Iterable[bytes]]) -> list[bytes]:
        """Each identity's id, followed by the next ids from each of `parts`."""
        pack = self._first.pack
        firsts = [pack(identity or _MISSING) for identity in identities]
        packed = list(map(b"".join, zip(firsts, *parts, strict=True)))
        if max(map(len, packed), default=0) > 8 * MAX_IDS:
            raise BadRecord(f"its sets and texts make over {MAX_IDS:,} ids in one ad or context")
        return packed
