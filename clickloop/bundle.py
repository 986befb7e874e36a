"""Pages travel in bundles: a run of one partition's pages in one Kafka record.

All that is known of a page when it opens is compressed once, and those bytes then serve the
changelog, `examples` and `auctions`. Its labels go beside them when it closes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import lz4.frame
import msgspec

from clickloop.kafka_config import Encoding
from clickloop.records import Auction, Page, Tick, encode

_LEVEL = -4  # a fifth faster than LZ4's default, for 6% more bytes


def compress(value: object) -> bytes:
    """MessagePack in an LZ4 frame."""
    frame: bytes = lz4.frame.compress(encode(value), compression_level=_LEVEL, block_linked=False)
    return frame


class Expander[T]:
    """Undoes `compress`, or raises `msgspec.DecodeError`."""

    def __init__(self, kind: type[T]) -> None:
        self._decode: Callable[[bytes], T] = msgspec.msgpack.Decoder(kind).decode

    def __call__(self, frame: bytes) -> T:
        try:
            return self._decode(lz4.frame.decompress(frame))
        except RuntimeError as error:
            raise msgspec.DecodeError(str(error)) from None


_pages = Expander(list[Page])
_impressions = Expander(list[tuple[Encoding, bytes]])


class Pack(msgspec.Struct, array_like=True, gc=False):
    """Pages with their last three fields blank and, except in `examples`, their impressions."""

    pages: bytes
    impressions: bytes = b""

    @classmethod
    def of(cls, auctions: Sequence[Auction]) -> "Pack":
        pages = compress([auction.page for auction in auctions])
        return cls(pages, compress([(each.encoding, each.impression) for each in auctions]))

    def auctions(self) -> list[Auction]:
        pairs = zip(_pages(self.pages), _impressions(self.impressions), strict=True)
        return [Auction(page, *sent) for page, sent in pairs]


class Bundle(msgspec.Struct, array_like=True, tag="bundle/1", gc=False):
    sequence: int  # of the first page
    labels: list[bytes]
    unlabelled: list[int]  # the places of pages whose clicks were lost
    pack: Pack


_decode_record = msgspec.msgpack.Decoder(Bundle | Tick | Page | Auction).decode


def unbundle(value: bytes) -> Tick | list[Any]:
    """A record of `examples` as pages, or of `auctions` as auctions. May raise `ValueError`."""
    record: Bundle | Tick | Page | Auction = _decode_record(value)
    if not isinstance(record, Bundle):
        return record if isinstance(record, Tick) else [record]
    auctions = record.pack.auctions() if record.pack.impressions else []
    pages = [auction.page for auction in auctions] or _pages(record.pack.pages)
    for place, (page, labels) in enumerate(zip(pages, record.labels, strict=True)):
        page.labels, page.sequence = labels, record.sequence + place
    for place in record.unlabelled:
        pages[place].labelled = False
    return auctions or pages


def unbundled(values: Iterable[bytes | None]) -> Iterator[Any]:
    """The pages or auctions of some records, without the ticks."""
    for value in values:
        if not isinstance(found := unbundle(value or b""), Tick):
            yield from found
