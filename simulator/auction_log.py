"""Logged auctions, rebuilt as arrays so that they can be run again."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from clickloop.ads import AdHasher
from clickloop.config import Encoding
from clickloop.errors import BadRecord
from clickloop.events import Ad, Bidders, Decoder
from clickloop.features import Fields, Hasher
from clickloop.records import Auction, Page
from serving.auction import LOST, Bids, Floats, Ints
from serving.ranking import Requests

_log = logging.getLogger("clickloop")


@dataclass
class AuctionLog:
    requests: Requests
    users: Ints  # for each request, numbered from 0; an anonymous request is a user of its own
    bidding: NDArray[np.bool_]  # for each request: whether all its candidates have bids
    unreadable: int  # requests left out
    shown: Ints  # the candidates on the logged pages, as they were listed
    # For each candidate:
    ad_numbers: Ints  # one for each `ad_id`, from 0
    slots: Ints
    labels: Ints
    pctrs: Floats  # as logged, or NaN

    @property
    def can_rerun(self) -> bool:
        """Without bids there is no auction, and without losers no choice or second price."""
        return bool((self.bidding[self.requests.bids.requests()] & (self.slots == LOST)).any())


def rebuild(auctions: Iterable[Auction], fields: Fields) -> AuctionLog:
    """Hashes contexts and ads afresh: a model may read features that the join no longer does."""
    hash_context = Hasher(fields.context)
    readers = {e: (Decoder(Bidders, e), AdHasher(fields.ad, e)) for e in get_args(Encoding)}
    pages: list[Page] = []
    contexts: list[bytes] = []
    packed: list[bytes] = []
    ads: list[Ad] = []
    starts, unreadable = [0], 0
    shown: list[int] = []
    for auction in auctions:
        page, (decode, hash_ads) = auction.page, readers[auction.encoding]
        try:
            event = decode(auction.impression)
            # Some servers list the winners among the candidates too.
            losers = {str(ad.ad_id): ad for ad in event.candidates or []}
            listed = (event.ads or []) + [a for k, a in losers.items() if k not in page.ad_ids]
            order = sorted(range(len(listed)), key=[str(ad.ad_id) for ad in listed].__getitem__)
            bidders = [listed[k] for k in order]
            context, ids = hash_context(page.user_id, event.context or {}), hash_ads(bidders)
        except BadRecord as error:
            if not unreadable:
                _log.warning("cannot rebuild the auction of request %r: %s", page.request_id, error)
            unreadable += 1
            continue
        shown += [len(ads) + order.index(place) for place in range(len(page.ad_ids))]
        pages.append(page)
        contexts.append(context)
        packed += ids[1]
        ads += bidders
        starts.append(len(ads))

    bids = Bids(
        np.array(starts),
        np.array([ad.bid for ad in ads], float),
        np.array([ad.floor or 0 for ad in ads], float),
    )
    slots, labels = np.full(len(ads), LOST), np.zeros(len(ads), np.int64)
    slots[shown] = np.frombuffer(b"".join(page.slots for page in pages), np.uint8)
    labels[shown] = np.frombuffer(b"".join(page.labels for page in pages), np.uint8)
    return AuctionLog(
        Requests(bids, packed, contexts, [p.clicked for p in pages], [p.unclicked for p in pages]),
        _numbered(page.user_id or n for n, page in enumerate(pages)),
        np.bincount(bids.requests(), np.isnan(bids.bids), len(pages)) == 0,
        unreadable,
        np.array(shown, np.int64),
        _numbered(str(ad.ad_id) for ad in ads),
        slots,
        labels,
        np.array([ad.pctr for ad in ads], float),
    )


def _numbered(keys: Iterable[object]) -> Ints:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
