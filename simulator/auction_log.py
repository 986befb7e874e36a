"""Logged auctions, rebuilt as arrays so that they can be run again."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from clickloop.ads import AdHasher
from clickloop.config import AuctionConfig
from clickloop.errors import BadRecord, ClickloopError
from clickloop.events import Bidder, Bidders, Decoder
from clickloop.features import Fields, Hasher
from clickloop.kafka_config import Encoding
from clickloop.records import Auction, Page
from serving.auction import LOST, Bids, Floats, Ints
from simulator.requests import Requests
from simulator.traits import TraitReader, Traits
from trainer.derived import Counters, ad_keys, ids_of, shown_entries

NONE = 0
"""The key of a missing campaign or value."""

_CANDIDATES = 20_000  # in one `AuctionLog`, about
_MOST_NAMES = 100_000

_log = logging.getLogger("clickloop")


def key_of(name: str) -> int:
    return xxh3_64_intdigest(name.encode()) >> 1


@dataclass
class AuctionLog:
    """A run of requests. Keys stand for names, and NaN for a number that was not logged."""

    requests: Requests
    unreadable: int  # requests left out
    shown: Ints  # the candidates on the logged pages: by request, top first
    # For each request:
    times: Ints
    users: Ints  # keys; an anonymous request is a user of its own
    values: Ints  # keys of its value in the context field that results are sliced by
    # For each candidate:
    ads: Ints  # keys
    campaigns: Ints  # keys
    slots: Ints
    labels: Ints
    prices: Floats
    budgets: Floats
    propensities: Floats
    shadow_pctrs: Floats
    pctrs: Floats  # [passes, candidates]; a winner keeps its last
    traits: Traits
    names: dict[int, str] = field(default_factory=dict)  # of the campaigns and values
    settings: dict[AuctionConfig, NDArray[np.bool_]] = field(default_factory=dict)
    """Those that `clickloop serve` logged, each with the requests that it ran under them."""
    by_versions: int = 0  # requests that it ranked with a version

    @cached_property
    def fingerprints(self) -> list[bytes]:
        """For each request, a hash of all that a model reads of it."""
        own, encode = self.requests, msgspec.msgpack.Encoder().encode
        derived = np.empty(0) if own.derived is None else own.derived
        spans = pairwise(own.bids.starts.tolist())
        return [
            xxh3_128_digest(encode((shared, own.ads[start:end], derived[start:end].tobytes())))
            for (start, end), *shared in zip(
                spans, own.contexts, own.clicked, own.unclicked, strict=True
            )
        ]

    def wherever(self, faults: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """For each request, whether any of its candidates has a fault."""
        return np.bincount(self.requests.bids.requests()[faults], minlength=len(self.times)) > 0


class Rebuilder:
    """Hashes contexts and ads afresh: a model may read features that the join no longer does."""

    def __init__(
        self,
        fields: Fields | None = None,
        counters: Counters | None = None,
        by: str = "",
        counted: bool = False,
    ) -> None:
        """With no `fields`, no model can score the result. `by` names a context field.

        If the auctions are `counted`, the counters have taken their pages in already.
        """
        self._hash_context = fields and Hasher(fields.context)
        self._hash_ads = {e: fields and AdHasher(fields.ad, e) for e in get_args(Encoding)}
        self._joins: dict[Encoding, AdHasher] = {}
        self._traits = TraitReader()
        self._decode = {e: Decoder(Bidders, e) for e in get_args(Encoding)}
        self._counters, self._counted = counters, counted
        self._by = by
        self._keys: dict[object, int] = {None: NONE}
        self._warned = False

    def __call__(self, auctions: Iterable[Auction]) -> Iterator[AuctionLog]:
        read: list[_Read] = []
        size = unreadable = 0
        for auction in auctions:
            try:
                read.append(self._read(auction))
                size += 1 + len(read[-1].bidders)
            except BadRecord as error:
                if not self._warned:
                    self._warned, request = True, auction.page.request_id
                    _log.warning("cannot rebuild the auction of request %r: %s", request, error)
                unreadable += 1
            if size >= _CANDIDATES:
                yield self._arrays(read, unreadable)
                read, size, unreadable = [], 0, 0
        if read or unreadable:
            yield self._arrays(read, unreadable)

    def unreadable(self, count: int) -> AuctionLog:
        """Stands for requests that never got as far as this."""
        return self._arrays([], count)

    def _read(self, auction: Auction) -> "_Read":
        page, hash_ads = auction.page, self._hash_ads[auction.encoding]
        event = self._decode[auction.encoding](auction.impression)
        # Some servers list the winners among the candidates too.
        losers = {str(ad.ad_id): ad for ad in event.candidates or []}
        for ad_id in page.ad_ids:
            losers.pop(ad_id, None)
        listed, ad_ids = [*(event.ads or []), *losers.values()], [*page.ad_ids, *losers]
        order = sorted(range(len(listed)), key=ad_ids.__getitem__)
        places = sorted(range(len(order)), key=order.__getitem__)[: len(page.ad_ids)]
        context = event.context or {}
        read = _Read(page, [listed[k] for k in order], places, _text(context.get(self._by)))
        if event.served:
            read.settings = _settings(*event.served.auction.items())
            read.by_version = bool(event.model)
        if self._hash_context and hash_ads:
            read.context = self._hash_context(page.user_id, context)
            read.packed = hash_ads(read.bidders)[1]
        else:
            read.context, read.packed = page.context, self._as_joined(auction, read.bidders)
        return read

    def _as_joined(self, auction: Auction, bidders: list[Bidder]) -> tuple[bytes, ...]:
        """For the judge alone, which can do without the features of some."""
        if (hash_ads := self._joins.get(auction.encoding)) is None:
            fields = tuple(f for f in auction.page.fields.split("\n") if f.startswith("ad."))
            hash_ads = self._joins[auction.encoding] = AdHasher(fields, auction.encoding)
        try:
            return hash_ads(bidders)[1]
        except BadRecord:
            return (b"",) * len(bidders)

    def _arrays(self, read: list["_Read"], unreadable: int) -> AuctionLog:
        pages, ads = [r.page for r in read], [ad for r in read for ad in r.bidders]
        sizes = np.array([len(r.bidders) for r in read], np.int64)
        starts = np.append(0, sizes.cumsum())
        shown = np.array([k for r in read for k in r.places], np.int64)
        shown += starts[:-1].repeat([len(r.places) for r in read])
        slots, labels = np.full(len(ads), LOST), np.zeros(len(ads), np.int64)
        slots[shown] = np.frombuffer(b"".join([page.slots for page in pages]), np.uint8)
        labels[shown] = np.frombuffer(b"".join([page.labels for page in pages]), np.uint8)
        floors = np.array([ad.floor or 0 for ad in ads], float)
        bids = Bids(starts, np.array([ad.bid for ad in ads], float), floors)
        requests = Requests(bids, [], [], [], [])
        contexts, packed = [r.context for r in read], [own for r in read for own in r.packed]
        if self._hash_context:
            requests.ads, requests.contexts = packed, contexts
            requests.clicked = [page.clicked for page in pages]
            requests.unclicked = [page.unclicked for page in pages]
        if self._counters:
            if not self._counted:
                self._counters.add(shown_entries(pages))
            requests.derived = ids_of(self._counters.values(pages, ad_keys(requests.ads), sizes))
            for logged in ([ad.derived_1 for ad in ads], [ad.derived for ad in ads]):
                if served := [k for k, values in enumerate(logged) if values]:
                    ids = ids_of(np.array([logged[k] for k in served]))
                    requests.derived[served, : ids.shape[1]] = ids
        campaigns, values = [ad.campaign for ad in ads], [r.value for r in read]
        return AuctionLog(
            requests,
            unreadable,
            shown[np.lexsort((slots[shown], bids.requests()[shown]))],
            np.array([page.time for page in pages], np.int64),
            np.array([key_of(page.user_id or page.request_id) for page in pages], np.int64),
            self._keyed(values),
            self._keyed([ad.ad_id for ad in ads]),
            self._keyed(campaigns),
            slots,
            labels,
            np.array([ad.price for ad in ads], float),
            np.array([ad.budget for ad in ads], float),
            np.array([ad.propensity for ad in ads], float),
            np.array([ad.shadow_pctr for ad in ads], float),
            _by_pass(ads),
            self._traits(contexts, packed, shown),
            {key_of(str(name)): str(name) for name in {*campaigns, *values} - {None}},
            _by_settings(read),
            sum(r.by_version for r in read),
        )

    def _keyed(self, names: list[Any]) -> Ints:
        if len(self._keys) > _MOST_NAMES:
            self._keys = {None: NONE}
        self._keys |= {name: key_of(str(name)) for name in set(names).difference(self._keys)}
        return np.fromiter(map(self._keys.__getitem__, names), np.int64, len(names))


@dataclass(slots=True)
class _Read:
    page: Page
    bidders: list[Bidder]  # in order of `ad_id`
    places: list[int]  # of the shown ads among them
    value: str | None
    context: bytes = b""
    packed: tuple[bytes, ...] = ()
    settings: AuctionConfig | None = None
    by_version: bool = False


@lru_cache(1024)
def _settings(*items: tuple[str, float]) -> AuctionConfig:
    try:
        return msgspec.convert(dict(items), AuctionConfig)
    except (msgspec.ValidationError, ClickloopError) as error:
        raise BadRecord(f"its logged settings: {error}") from None


def _by_settings(read: list[_Read]) -> dict[AuctionConfig, NDArray[np.bool_]]:
    masks: dict[AuctionConfig, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(len(read), bool))
    for number, own in enumerate(read):
        if own.settings:
            masks[own.settings][number] = True
    return dict(masks)


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.encode(value).decode()


def _by_pass(ads: list[Bidder]) -> Floats:
    earlier = {k: ad.earlier_pctrs for k, ad in enumerate(ads) if ad.earlier_pctrs}
    passes = 1 + max(map(len, earlier.values()), default=0)
    pctrs = np.tile(np.array([ad.pctr for ad in ads], float), (passes, 1))
    for k, scores in earlier.items():
        pctrs[: len(scores), k] = np.array(scores, float)
    return pctrs
