"""Saves a changing set of items to a compacted topic, in large segments rather than one by one."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import Protocol

import msgspec

from clickloop.records import Write, encode

_SEGMENT_BYTES = 400_000


class Numbered(Protocol):
    number: int


class _Items(msgspec.Struct, array_like=True, tag="items/1"):
    items: list[msgspec.Raw]


class _Dropped(msgspec.Struct, array_like=True, tag="dropped/1"):
    """Stored beside a segment, which is never rewritten. Both go once all of it is dropped."""

    first: int
    count: int
    numbers: list[int]


class Ledger[T: Numbered]:
    """An item that comes and goes between two checkpoints is never written."""

    def __init__(self, name: str) -> None:
        self._name = name.encode()
        self._next = 0
        self._unsaved: dict[int, T] = {}
        self._firsts: list[int] = []  # the lowest number in each segment, in order
        self._dropped: dict[int, _Dropped] = {}
        self._changed: set[int] = set()

    def restore(self, kind: type[T], stored: Mapping[bytes, bytes]) -> Iterator[T]:
        decode = msgspec.msgpack.Decoder(kind).decode
        for key in sorted(key for key in stored if key.startswith(self._name + b"/dropped/")):
            dropped = msgspec.msgpack.decode(stored[key], type=_Dropped)
            segment = stored[self._key(b"items", dropped.first)]
            items = [decode(raw) for raw in msgspec.msgpack.decode(segment, type=_Items).items]
            self._firsts.append(dropped.first)
            self._dropped[dropped.first], self._next = dropped, items[-1].number + 1
            gone = set(dropped.numbers)
            yield from (item for item in items if item.number not in gone)

    def add(self, item: T) -> None:
        """Gives the item a number above that of every other."""
        item.number, self._next = self._next, self._next + 1
        self._unsaved[item.number] = item

    def drop(self, item: T) -> None:
        if self._unsaved.pop(item.number, None) is None:
            first = self._firsts[bisect_right(self._firsts, item.number) - 1]
            self._dropped[first].numbers.append(item.number)
            self._changed.add(first)

    def checkpoint(self) -> list[Write]:
        writes: list[Write] = []
        for first, items in self._segments():
            writes.append((self._key(b"items", first), encode(_Items(items))))
            self._firsts.append(first)
            self._dropped[first] = _Dropped(first, len(items), [])
            self._changed.add(first)
        for first in sorted(self._changed):
            dropped = self._dropped[first]
            if len(dropped.numbers) < dropped.count:
                writes.append((self._key(b"dropped", first), encode(dropped)))
            else:
                writes += [(self._key(part, first), None) for part in (b"dropped", b"items")]
                del self._dropped[first]
                self._firsts.remove(first)
        self._unsaved, self._changed = {}, set()
        return writes

    def _segments(self) -> list[tuple[int, list[msgspec.Raw]]]:
        segments: list[tuple[int, list[msgspec.Raw]]] = []
        size = _SEGMENT_BYTES
        for number, item in self._unsaved.items():
            if size >= _SEGMENT_BYTES:
                segments.append((number, []))
                size = 0
            segments[-1][1].append(packed := msgspec.Raw(encode(item)))
            size += len(packed)
        return segments

    def _key(self, part: bytes, first: int) -> bytes:
        return b"%s/%s/%020d" % (self._name, part, first)
