"""Checks that each user's pages and clicks are being sent to the same partition."""

import zlib
from collections import Counter, OrderedDict, deque
from collections.abc import Callable

from clickloop.errors import ClickloopError
from clickloop.events import partition_key
from stream.arrivals import Arrival, PageArrival

_SAMPLE = 64  # distinct keys remembered for each topic
_WATCHED = 50  # events of a batch
_STRAYS = 3  # misplaced keys among them that are put down to accident
_MASK = 0xFFFFFFFF


def murmur2(key: bytes) -> int:
    """The hash of Java's default partitioner."""
    mix, whole = 0x5BD1E995, len(key) & ~3
    state = 0x9747B28C ^ len(key)
    for start in range(0, whole, 4):
        word = int.from_bytes(key[start : start + 4], "little") * mix & _MASK
        state = (state * mix ^ (word ^ word >> 24) * mix) & _MASK
    if whole < len(key):
        state = (state ^ int.from_bytes(key[whole:], "little")) * mix & _MASK
    state = (state ^ state >> 13) * mix & _MASK
    return (state ^ state >> 15) & 0x7FFFFFFF


def fnv1a(key: bytes) -> int:
    """The hash of Sarama's default partitioner."""
    state = 0x811C9DC5
    for byte in key:
        state = (state ^ byte) * 0x01000193 & _MASK
    return min(state, 2**32 - state)


_PARTITIONERS: dict[str, Callable[[bytes], int]] = {
    "librdkafka's CRC32": zlib.crc32,
    "Java's murmur2": murmur2,
    "Sarama's FNV-1a": fnv1a,
}


class Placement:
    """Raises when no one partitioner explains where the two topics' recent keys have landed."""

    def __init__(self, topics: tuple[str, str], partitions: int) -> None:
        self._topics = topics
        self._partitions = partitions
        # Keys with where they landed, and the partitioners that would have put them elsewhere.
        self._recent: tuple[OrderedDict[tuple[bytes, int], list[str]], ...]
        self._recent = OrderedDict(), OrderedDict()
        self._misses: tuple[Counter[str], ...] = (Counter(), Counter())
        self._named: list[deque[bool]] = [deque(maxlen=_SAMPLE) for _ in topics]  # with a user

    def watch(self, partition: int, arrivals: list[Arrival]) -> None:
        """Looks at the first few of a batch of events, from one partition of one topic."""
        for arrival in arrivals[:_WATCHED]:
            self._watch(arrival, partition)

    def _watch(self, arrival: Arrival, partition: int) -> None:
        kind = 0 if type(arrival) is PageArrival else 1
        landed = (partition_key(arrival.user_id, arrival.request_id), partition)
        recent, misses = self._recent[kind], self._misses[kind]
        if landed in recent:
            return
        recent[landed] = self._missed(*landed)
        misses.update(recent[landed])
        self._named[kind].append(bool(arrival.user_id))
        pages, clicks = self._named
        if min(len(pages), len(clicks)) >= _SAMPLE // 2 and all(pages) and not any(clicks):
            raise ClickloopError(
                f"pages in {self._topics[0]} have a user_id and clicks in {self._topics[1]} have "
                "none, so clicks would miss their pages. Put the page's user_id on each click, "
                "key it by that, and send to new topics"
            )
        if len(recent) > _SAMPLE:
            misses.subtract(recent.popitem(last=False)[1])
        if all(sum(m[name] for m in self._misses) > _STRAYS for name in _PARTITIONERS):
            raise ClickloopError(
                f"the input topics are not partitioned alike: {self._describe(0)}, and "
                f"{self._describe(1)}. Clicks would miss their pages. Key every record by its "
                "user_id as text, with one partitioner (librdkafka matches Java with "
                "partitioner=murmur2_random), and send to new topics"
            )

    def _missed(self, key: bytes, partition: int) -> list[str]:
        return [
            n for n, place in _PARTITIONERS.items() if place(key) % self._partitions != partition
        ]

    def _describe(self, kind: int) -> str:
        topic, misses = self._topics[kind], self._misses[kind]
        best = min(_PARTITIONERS, key=lambda name: misses[name])
        if not self._recent[kind]:
            return f"{topic} has not been read yet"
        if misses[best] * 4 > len(self._recent[kind]) or misses[best] > _STRAYS:
            return f"{topic} is not keyed by user_id, or has several partitioners"
        return f"{topic} follows {best}"
