"""Scores and ranks requests. It knows nothing of HTTP or Kafka."""

import math
import os
import time
from collections.abc import Callable, Mapping
from itertools import pairwise
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from clickloop.config import Config
from clickloop.config_file import load_config
from clickloop.errors import BadRecord, ClickloopError
from clickloop.events import Decoder, event_time
from clickloop.history import History, Showings
from clickloop.kafka_config import Encoding
from serving import impression
from serving.auction import Bids
from serving.messages import (
    PastAd,
    Placed,
    RankedPage,
    RankRequest,
    Score,
    ScoreRequest,
    Scores,
    UserHistory,
    id_text,
)
from serving.page_scorer import NO_HISTORY, PageScorer, Visit
from serving.roster import Roster, Swapper
from serving.sale import Auctioneer, in_order

_CANARY_SEED = 0xCA9A27  # which users are in the canary depends on it
_decode_history = msgspec.msgpack.Decoder(History).decode


class NoModel(ClickloopError):
    """There is nothing to score with yet."""


def in_canary(user_id: str, share: float) -> bool:
    """The same on every machine. A larger share keeps the users of a smaller one."""
    return xxh3_64_intdigest(user_id.encode(), _CANARY_SEED) < share * 2**64


class Ranker:
    """Use it from one thread. `swapper.refresh()` takes up a new champion, from any thread.

        ranker = Ranker()
        ranker.score({"user_id": "u1", "candidates": [{"ad_id": "a7"}]}).candidates[0].pctr

    `histories` gives a user's stored history. Without it, every user is new.
    """

    def __init__(
        self, config: Config | None = None, histories: Callable[[str], bytes | None] | None = None
    ) -> None:
        self._config = config = config or load_config()
        self._histories = histories
        self._auctioneer = Auctioneer(config.auction, config.serve.reserve_factors)
        self.swapper = Swapper(config)
        self.swapper.refresh()
        self._auctioneer.sell(Bids(np.array([0, 1]), np.ones(1), np.zeros(1)), np.ones(1), None)

    def score(
        self, request: ScoreRequest | Mapping[str, Any], encoding: Encoding = "json"
    ) -> Scores:
        if not isinstance(request, ScoreRequest):
            request = Decoder(ScoreRequest, encoding)(impression.pack(request, encoding))
        roster, visit = self.swapper.roster, self._visit(request)
        scorer = self._canary(roster, visit.user_id) or roster.champion
        if scorer is None:
            raise NoModel(_no_model(roster))
        passes = scorer(visit, request.candidates, encoding, roster.counters)
        pctrs = passes.pctrs
        if request.above:
            pctrs = passes.beneath(b"".join(scorer.hashers.ads[encoding](request.above)[1]))
        derived = [None] * len(pctrs) if passes.derived is None else passes.derived.tolist()
        ad_ids = [str(ad.ad_id) for ad in request.candidates]
        scores = list(map(Score, ad_ids, pctrs.tolist(), derived))
        return Scores(scorer.name, scorer.version, visit.time, scores)

    def rank(
        self, request: RankRequest | Mapping[str, Any], encoding: Encoding = "json"
    ) -> tuple[RankedPage, bytes]:
        """The page, and its impression as the join reads it."""
        if not isinstance(request, RankRequest):
            request = Decoder(RankRequest, encoding)(impression.pack(request, encoding))
        wire = self._config.kafka.format
        if (encoding, wire) == ("msgpack", "json"):  # JSON holds less, so score what will be logged
            impression.unpack_features(request.candidates, encoding)
            request, encoding = Decoder(RankRequest, wire)(impression.pack(request, wire)), wire
        roster, visit = self.swapper.roster, self._visit(request)
        request_id = (
            os.urandom(16).hex()
            if request.request_id is None
            else id_text(request.request_id, "request_id")
        )
        ads = _by_id(request)
        canary = self._canary(roster, visit.user_id or request_id)
        scorer, own = canary or roster.champion, [ad.pctr for ad in ads]
        if not (canary or roster.crowned) and None not in own:
            scorer = None  # the user's own model is the incumbent
        elif scorer is None:
            raise NoModel(f"{_no_model(roster)}, or give each candidate a pctr of your own")
        if not scorer or scorer.hashers is not self.swapper.hashers:  # or the join may reject it
            self.swapper.hashers.context(visit.user_id, visit.context)
            self.swapper.hashers.ads[encoding](ads)
        floors = [math.inf if _is_spent(ad) else ad.floor or 0.0 for ad in ads]
        bids = Bids(np.array([0, len(ads)]), np.array([ad.bid for ad in ads]), np.array(floors))
        derived = None
        if scorer:
            passes = scorer(visit, ads, encoding, roster.counters)
            derived = passes.derived

            def beneath(winners: tuple[int, ...]) -> Any:
                return passes.beneath(b"".join([passes.ads[k] for k in winners]))

            sale = self._auctioneer.sell(
                bids, passes.pctrs, beneath if scorer.reads_ads_above else None
            )
        else:
            sale = self._auctioneer.sell(bids, np.array(own, float), None)
        shown, (slots, prices, pctrs) = in_order(sale.placement.slots), sale.placement
        placed = [
            Placed(str(ads[k].ad_id), slots.item(k), pctrs.item(k), prices.item(k)) for k in shown
        ]
        model, version = (scorer.name, scorer.version) if scorer else (None, None)
        page = RankedPage(request_id, visit.user_id or None, visit.time, model, version, placed)
        contested = bool(canary) and not roster.crowned
        bidders = impression.bidders(ads, sale, shown, derived, contested)
        logged = impression.encode(page, visit.context, bidders, shown, sale, encoding, wire)
        return page, logged

    def history(self, user_id: str) -> UserHistory:
        visit = self._visit(ScoreRequest([], user_id))

        def listed(ads: Showings) -> list[PastAd]:
            return list(map(PastAd, ads.ad_ids, ads.times()))[ads.between(visit.since, visit.time)]

        return UserHistory(user_id, listed(visit.past.clicked), listed(visit.past.unclicked))

    def _visit(self, request: ScoreRequest | RankRequest) -> Visit:
        now = time.time_ns() // 10**6 if request.time is None else event_time(request.time)
        user_id = id_text(request.user_id, "user_id")
        stored = user_id and self._histories and self._histories(user_id)
        past = _decode_history(stored) if stored else NO_HISTORY
        return Visit(now, user_id, request.context or {}, now - self._config.join.history_age, past)

    def _canary(self, roster: Roster, user_id: str) -> PageScorer | None:
        trying = roster.canary and roster.canary_until > time.time() * 1000
        chosen = trying and user_id and in_canary(user_id, self._config.serve.canary)
        return roster.canary if chosen else None


def _no_model(roster: Roster) -> str:
    return roster.fault or "there is no version to serve yet: `clickloop train` makes one"


def _is_spent(ad: Any) -> bool:
    known = ad.spent is not None and ad.budget is not None and ad.campaign is not None
    return known and ad.spent >= ad.budget


def _by_id(request: RankRequest) -> list[Any]:
    """In the order that breaks ties."""
    for ad in request.candidates:
        if type(ad.ad_id) is int:
            ad.ad_id = id_text(ad.ad_id, "ad_id")
        if type(ad.campaign) is int:
            ad.campaign = id_text(ad.campaign, "campaign")
    ads = sorted(request.candidates, key=attrgetter("ad_id"))
    if len({ad.ad_id for ad in ads}) < len(ads):
        twice = next(first.ad_id for first, second in pairwise(ads) if first.ad_id == second.ad_id)
        raise BadRecord(f"ad_id {twice!r:.60} is listed twice - at `$.candidates`")
    return ads
