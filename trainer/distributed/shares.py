"""Which pages are a rank's own, and what it knows of the rest.

A rank reads its own pages in full, and tells the others their outlines. So all see one stream in
one order, and come to the same batches, counters, alarms and position as a single rank would.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from clickloop.errors import BadRecord
from clickloop.events import Decoder, Id, UserId, partition_key
from clickloop.history import NO_HISTORY, History, Showings
from clickloop.records import Page
from trainer.batch import Ints
from trainer.derived import ad_keys
from trainer.distributed.ranks import Ranks

_AHEAD = 1000  # pages that a rank joins before the others hear of them


class Outline(Page):
    """Another rank's page, with only the ids of its ads and the keys of its user's clicks."""


def outlines(pages: Sequence[Page]) -> list[Outline]:
    keys = ad_keys([page.ads for page in pages]).tobytes()
    ends = accumulate(8 * len(page.labels) for page in pages)
    return [
        Outline(
            *(p.time, p.request_id, p.user_id, p.fields, b"", p.ad_ids),
            *(keys[end - 8 * len(p.labels) : end], b"", p.since),
            History(Showings(recent=p.past.clicked.recent), NO_HISTORY.unclicked),
            *(p.labels, p.labelled, p.sequence),
        )
        for p, end in zip(pages, ends, strict=True)
    ]


class Share(NamedTuple):
    """A rank's place in a batch. Both arrays have an entry for every rank's examples."""

    labels: Ints
    own: NDArray[np.bool_]

    @classmethod
    def of(cls, pages: Sequence[Page]) -> "Share":
        labels = np.frombuffer(b"".join([page.labels for page in pages]), np.uint8)
        own = np.array([type(page) is not Outline for page in pages])
        return cls(labels.astype(np.int64), own.repeat([len(page.labels) for page in pages]))


class _Sender(msgspec.Struct, gc=False):
    request_id: Id
    user_id: UserId = None


_sender = Decoder(_Sender, "json")


def owner(event: bytes, ranks: int) -> int:
    """The rank that joins an event of a file. A user's events all go to one, as in Kafka."""
    try:
        sender = _sender(event)
    except BadRecord:
        return 0  # whose join rejects it
    return xxh3_64_intdigest(partition_key(sender.user_id, sender.request_id)) % ranks


def merged(own: Iterable[Page], ranks: Ranks) -> Iterator[Page]:
    """The pages of all the ranks' joins, in the order in which one join would give them."""
    source = iter(own)
    queues: list[deque[Page]] = [deque() for _ in range(ranks.size)]

    def refill() -> None:
        # Every rank runs the same merge, so all come here at the same page.
        pages = list(islice(source, _AHEAD - len(queues[ranks.rank])))
        for rank, theirs in enumerate(ranks.gather(outlines(pages), list[Outline])):
            queues[rank].extend(pages if rank == ranks.rank else theirs)

    def lane(queue: deque[Page]) -> Iterator[Page]:
        while True:
            if not queue:
                refill()
            if not queue:
                return
            yield queue.popleft()

    return heapq.merge(*map(lane, queues), key=attrgetter("time", "request_id", "user_id"))
