"""Pages and clicks, from when the join takes them in until it is done with them."""

import msgspec

from clickloop.config import Encoding
from clickloop.records import Auction, Page

BUFFERED, HELD, DONE = 0, 1, 2
"""An arrival waits for its turn, is then held for a window if it has to be, and is then done."""


class Body(msgspec.Struct, array_like=True, gc=False):
    """What the join carries for a page and never looks at."""

    fields: str
    context: bytes
    slots: bytes
    encoding: Encoding
    impression: bytes


class Past(msgspec.Struct, array_like=True, gc=False):
    """A user's history as one page saw it."""

    clicked_ids: list[str]
    clicked: bytes
    unclicked_ids: list[str]
    unclicked: bytes


NO_PAST = Past([], b"", [], b"")


class PageArrival(msgspec.Struct, array_like=True, tag=0, gc=False):
    """The journal can take `body` and `past` out of memory, leaving their segment's number."""

    time: int
    request_id: str
    user_id: str
    ad_ids: list[str]
    ads: list[bytes]
    labels: bytes
    body: Body | int
    past: Past | int | None = None
    number: int = 0
    stage: int = BUFFERED

    def auction(self, body: Body, past: Past) -> Auction:
        page = Page(
            self.time,
            self.request_id,
            self.user_id,
            body.fields,
            body.context,
            self.ad_ids,
            b"".join(self.ads),
            body.slots,
            self.labels,
            past.clicked_ids,
            past.clicked,
            past.unclicked_ids,
            past.unclicked,
        )
        return Auction(page, body.encoding, body.impression)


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
