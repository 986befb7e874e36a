"""Pages and clicks, from when the join takes them in until it is done with them.

A page's records are encoded in parts, each as soon as it is known, and joined when it leaves. The
parts are runs of MessagePack values: those of an array, less the array's one-byte header.
"""

import msgspec

from clickloop.history import NO_HISTORY
from clickloop.records import Auction, Page, encode

BUFFERED, HELD, DONE = 0, 1, 2
"""An arrival waits for its turn, is then held for a window if it has to be, and is then done."""

NO_PAST = encode(NO_HISTORY)


def _opening(kind: type[msgspec.Struct]) -> bytes:
    """A record's header and tag."""
    fields = len(kind.__struct_fields__)
    return encode([kind.__struct_config__.tag, *[0] * fields])[:-fields]


_PAGE, _AUCTION = _opening(Page), _opening(Auction)


class Body(msgspec.Struct, array_like=True, gc=False):
    """What the join carries for a page and never looks at."""

    front: bytes  # the part of a `Page` from `time` to `since`
    back: bytes  # the part of an `Auction` that follows its page

    def page(self, past: bytes, labels: bytes, labelled: bool, sequence: int) -> bytes:
        return b"".join((_PAGE, self.front, past, encode((labels, labelled, sequence))[1:]))

    def auction(self, page: bytes) -> bytes:
        return b"".join((_AUCTION, page, self.back))


class PageArrival(msgspec.Struct, array_like=True, tag=0, gc=False):
    """The journal can take `body` and `past` out of memory, leaving their segment's number."""

    time: int
    request_id: str
    user_id: str
    ad_ids: tuple[str, ...]
    ads: tuple[bytes, ...]
    labels: bytes
    size: int  # no less than the bytes of all the above
    body: Body | int
    past: bytes | int = NO_PAST
    number: int = 0
    stage: int = BUFFERED


class ClickArrival(msgspec.Struct, array_like=True, tag=1, gc=False):
    """A click keeps its bytes and origin, since it may yet be rejected."""

    time: int
    request_id: str
    user_id: str
    ad_id: str
    data: bytes
    origin: str
    number: int = 0
    stage: int = BUFFERED


Arrival = PageArrival | ClickArrival
