"""What the worker writes to Kafka. Each record is MessagePack and names its format's version."""

from typing import Any, Literal

import msgspec

from clickloop.errors import ClickloopError
from clickloop.history import History
from clickloop.kafka_config import Encoding

encode = msgspec.msgpack.Encoder().encode

Write = tuple[bytes, bytes | None]
"""A key, and its new value or None to delete it."""


class Page(msgspec.Struct, array_like=True, tag="page/2", gc=False):
    """A page's examples, one for each shown ad. The `bytes` of features are packed ids."""

    time: int
    request_id: str
    user_id: str  # empty for an anonymous page
    fields: str  # the field list that it was hashed with
    context: bytes
    ad_ids: list[str]
    ads: bytes
    slots: bytes  # a byte for each ad
    since: int  # the page sees its user's past from this time, until just before its own
    past: History
    labels: bytes  # a byte for each ad: 1 if it was clicked
    labelled: bool  # false if its clicks were lost in an outage
    sequence: int  # counts the partition's pages from 1

    @property
    def clicked(self) -> bytes:
        ads = self.past.clicked
        return b"".join(ads.ids[ads.between(self.since, self.time)])

    @property
    def unclicked(self) -> bytes:
        ads = self.past.unclicked
        return b"".join(ads.ids[ads.between(self.since, self.time)])

    @property
    def clicked_ids(self) -> list[str]:
        ads = self.past.clicked
        return list(ads.ad_ids[ads.between(self.since, self.time)])

    @property
    def unclicked_ids(self) -> list[str]:
        ads = self.past.unclicked
        return list(ads.ad_ids[ads.between(self.since, self.time)])

    def readable(self) -> dict[str, Any]:
        labels = self.labels if self.labelled else [None] * len(self.labels)
        return {
            "request_id": self.request_id,
            "user_id": self.user_id or None,
            "time": self.time,
            "ads": [{"ad_id": a, "clicked": c} for a, c in zip(self.ad_ids, labels, strict=True)],
            "clicked": self.clicked_ids,
            "unclicked": self.unclicked_ids,
        }


class Auction(msgspec.Struct, array_like=True, tag="auction/2", gc=False):
    """A page, with its impression as it was sent: bids, prices and losing candidates."""

    page: Page
    encoding: Encoding
    impression: bytes


Flow = Literal["running", "idle", "ended"]


class Tick(msgspec.Struct, array_like=True, tag="tick/1", gc=False):
    """No page before `time` will follow. Unless it is running, none at all is on its way."""

    time: int
    flow: Flow


class Reject(msgspec.Struct, tag_field="format", tag="reject/1", gc=False):
    reason: str
    origin: str
    data: bytes

    def readable(self) -> dict[str, str]:
        text = self.data.decode(errors="backslashreplace")
        return {"reason": self.reason, "origin": self.origin, "data": text}


def unreadable(place: str, error: Exception) -> ClickloopError:
    return ClickloopError(f"{place} is damaged, or was written by a newer clickloop: {error}")
