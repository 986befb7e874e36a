"""Scores and ranks requests. It knows nothing of HTTP or Kafka."""

import math
import os
import time
from collections.abc import Callable, Mapping
from itertools import pairwise, repeat
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from clickloop.config import Config
from clickloop.config_file import load_config
from clickloop.duration import wall_time
from clickloop.errors import BadRecord, ClickloopError
from clickloop.events import Decoder, event_time
from clickloop.history import NO_HISTORY, History, Showings
from clickloop.kafka_config import Encoding
from serving import impression
from serving.auction import Bids, Floats
from serving.job import Job
from serving.messages import (
    Bid,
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
from serving.page_scorer import PageScorer, Passes
from serving.roster import Roster, Swapper
from serving.sale import Auctioneer, Sale
from serving.slate import Slate, Visit

Ranked = tuple[RankedPage, bytes]
"""A page, and its impression as the join reads it."""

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

    def score(self, request: Mapping[str, Any], encoding: Encoding = "json") -> Scores:
        asked = Decoder(ScoreRequest, encoding)(impression.pack(request, encoding))
        return self.begin_score(asked, encoding).run()

    def rank(self, request: Mapping[str, Any], encoding: Encoding = "json") -> Ranked:
        asked = Decoder(RankRequest, encoding)(impression.pack(request, encoding))
        return self.begin_rank(asked, encoding).run()

    def begin_score(self, request: ScoreRequest, encoding: Encoding) -> Job[Scores]:
        """The request's features are still in that encoding."""
        roster, visit = self.swapper.roster, self._visit(request)
        scorer = self._canary(roster, visit.user_id) or roster.champion
        if scorer is None:
            raise NoModel(_no_model(roster))
        above = b"".join(scorer.hashers.ads[encoding](request.above)[1])

        def finish(passes: Passes) -> Scores:
            pctrs = passes.beneath(above) if above else passes.pctrs
            ad_ids = [str(ad.ad_id) for ad in request.candidates]
            scores = list(map(Score, ad_ids, pctrs.tolist(), passes.derived or repeat(None)))
            return Scores(scorer.name, scorer.version, visit.time, scores)

        slate = scorer.hashers(visit, request.candidates, encoding)
        return Job(scorer, roster.counters, slate, finish)

    def begin_rank(self, request: RankRequest, encoding: Encoding) -> Job[Ranked]:
        wire = self._config.kafka.format
        if (encoding, wire) == ("msgpack", "json"):  # JSON holds less, so score what will be logged
            impression.unpack_features(request.candidates, encoding)
            request, encoding = Decoder(RankRequest, wire)(impression.pack(request, wire)), wire
        roster, visit, ads = self.swapper.roster, self._visit(request), _by_id(request)
        request_id = id_text(request.request_id, "request_id") or os.urandom(16).hex()
        canary = self._canary(roster, visit.user_id or request_id)
        scorer = canary or roster.champion
        if not (canary or roster.crowned) and all(ad.pctr is not None for ad in ads):
            scorer = None  # the user's own model is the incumbent
        elif scorer is None:
            raise NoModel(f"{_no_model(roster)}, or give each candidate a pctr of your own")
        slate = self.swapper.hashers(visit, ads, encoding)  # what the join would reject is refused
        if scorer and scorer.hashers is not self.swapper.hashers:
            slate = scorer.hashers(visit, ads, encoding)
        model, version = (scorer.name, scorer.version) if scorer else (None, None)
        page = RankedPage(request_id, visit.user_id or None, visit.time, model, version, [])

        def finish(passes: Passes | None) -> Ranked:
            sale = self._sell(ads, slate, passes, bool(scorer and scorer.reads_ads_above))
            derived, contested = passes.derived if passes else None, canary and not roster.crowned
            shown, lost = impression.bidders(ads, sale, derived, bool(contested))
            page.ads = [Placed(ad.ad_id, ad.slot, ad.pctr, ad.price) for ad in shown]
            return page, impression.encode(page, visit.context, shown, lost, sale, encoding, wire)

        return Job(scorer, roster.counters, slate, finish)

    def _sell(self, ads: list[Bid], slate: Slate, passes: Passes | None, again: bool) -> Sale:
        floors = [
            math.inf if ad.spent is not None and _is_spent(ad) else ad.floor or 0.0 for ad in ads
        ]
        bids = Bids(np.array([0, len(ads)]), np.array([ad.bid for ad in ads]), np.array(floors))
        if passes is None:
            return self._auctioneer.sell(bids, np.array([ad.pctr for ad in ads], float), None)

        def beneath(winners: tuple[int, ...]) -> Floats:
            return passes.beneath(b"".join([slate.ads[k] for k in winners]))

        return self._auctioneer.sell(bids, passes.pctrs, beneath if again else None)

    def history(self, user_id: str) -> UserHistory:
        visit = self._visit(ScoreRequest([], user_id))

        def listed(ads: Showings) -> list[PastAd]:
            return list(map(PastAd, ads.ad_ids, ads.times()))[ads.between(visit.since, visit.time)]

        return UserHistory(user_id, listed(visit.past.clicked), listed(visit.past.unclicked))

    def _visit(self, request: ScoreRequest | RankRequest) -> Visit:
        now = wall_time() if request.time is None else event_time(request.time)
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
    return ad.budget is not None and ad.campaign is not None and ad.spent >= ad.budget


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
