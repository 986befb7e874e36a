"""The records in which the journal saves pending events."""

from typing import NamedTuple

import msgspec

from clickloop.bundle import Expander, Pack, compress
from clickloop.records import Auction, encode
from stream.arrivals import NO_PAST, Arrival

_arrivals = Expander(list[Arrival])
_bodies = Expander(dict[int, Auction])
_pasts = Expander(dict[int, bytes])
_decode = msgspec.msgpack.decode


class Bulk(NamedTuple):
    """What a segment has taken out of pages, by their numbers."""

    bodies: dict[int, Auction]
    pasts: dict[int, bytes]


class Loose(msgspec.Struct, array_like=True, tag="segment/3"):
    """Any events. Each part is compressed, so that a reader expands only those that it needs."""

    events: bytes
    bodies: bytes
    pasts: bytes

    @classmethod
    def of(cls, arrivals: list[Arrival], bulk: Bulk) -> "Loose":
        return cls(compress(arrivals), *map(compress, bulk))

    def arrivals(self) -> list[Arrival]:
        return _arrivals(self.events)

    def bulk(self) -> Bulk:
        return Bulk(_bodies(self.bodies), _pasts(self.pasts))


class Packed(msgspec.Struct, array_like=True, tag="packed/1"):
    """Open pages in the order in which they close, with their pasts already in their bodies."""

    events: bytes
    numbers: list[int]
    pack: Pack

    def arrivals(self) -> list[Arrival]:
        return _arrivals(self.events)

    def bulk(self) -> Bulk:
        return Bulk(dict(zip(self.numbers, self.pack.auctions(), strict=True)), {})


class _Spliced(msgspec.Struct, array_like=True, tag="segment/2"):
    """No longer written. A body is two runs of MessagePack values, out of an `Auction`."""

    events: msgspec.Raw
    bodies: msgspec.Raw
    pasts: msgspec.Raw

    def arrivals(self) -> list[Arrival]:
        return _decode(self.events, type=list[Arrival])

    def bulk(self) -> Bulk:
        opening = b"\x94" + encode("auction/2") + b"\x9e" + encode("page/2")
        middle = NO_PAST + encode((b"", True, 0))[1:]
        runs = _decode(self.bodies, type=dict[int, tuple[bytes, bytes]])
        bodies = {n: _decode(opening + middle.join(run), type=Auction) for n, run in runs.items()}
        return Bulk(bodies, _decode(self.pasts, type=dict[int, bytes]))


Segment = Loose | Packed | _Spliced

decode_segment = msgspec.msgpack.Decoder(Segment).decode
