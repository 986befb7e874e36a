"""Pages and clicks, from when the join takes them in until it is done with them."""

import msgspec

from clickloop.history import NO_HISTORY, History
from clickloop.records import Auction, encode

BUFFERED, HELD, DONE = 0, 1, 2
"""An arrival waits for its turn, is then held for a window if it has to be, and is then done."""

NO_PAST = encode(NO_HISTORY)


class PageArrival(msgspec.Struct, array_like=True, tag=0, gc=False):
    """The journal can take `body` and `past` out of memory, leaving their segment's number."""

    time: int
    request_id: str
    user_id: str
    ad_ids: tuple[str, ...]
    ads: tuple[bytes, ...]
    labels: bytes
    size: int  # about the bytes of its body
    body: Auction | int  # carried and never looked at, with no past or labels yet
    past: bytes | History | int | None = NO_PAST  # None once it is packed in the body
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
