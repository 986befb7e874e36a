"""Reruns logged auctions for a champion and a challenger, and says how the KPIs would differ.

Bids are held fixed. Intervals come from resampling whole users and fitting the click model again
each time, so they include its error.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from clickloop.config import AuctionConfig
from clickloop.verdict import KPIS, Delta, Evidence
from serving.auction import LOST, Floats, Ints, in_page_order
from serving.ranking import Requests, Scorer, probabilities, rank
from simulator.auction_log import AuctionLog
from simulator.judge import JudgeFeatures, Scored
from simulator.probit import Probit

_RESAMPLES = 60
_T_95 = 2.0  # Student's t for that many
_HARDLY_SHOWN = 3  # times in the log
_TINY = 1e-6
_NEED_CLICKS = ("rpm", "cy", "cpc")
_MOVED_BIAS, _UNSEEN_BIAS = 0.02, 0.2  # set on other markets than `benchmarks.replay` checks


class Contender(Scorer, Protocol):
    def position_effects(self, slots: Ints) -> Floats: ...


class Incumbent:
    """What a first version has to beat: the log's own scores, or else the average click rate.

    It is given the level and position effects that suit the log best, which the scores may lack.
    """

    reads_ads_above = False

    def __init__(self, log: AuctionLog) -> None:
        known, labels, slots = ~np.isnan(log.pctrs), log.labels[log.shown], log.slots[log.shown]
        logged = bool(known.any() and known.mean() > 0.98)
        self.name = "logged scores" if logged else "average click rate"
        average = (labels.sum() + 0.5) / (len(labels) + 1)
        rates = np.where(known & logged, log.pctrs, average).clip(_TINY, 1 - _TINY)
        self._logits: Floats = np.log(rates / (1 - rates))
        self._effects = np.zeros(256)
        for _ in range(20):  # Newton's method, with a standard normal prior
            rates = probabilities(self._logits[log.shown] + self._effects[slots])
            slope = np.bincount(slots, labels - rates, 256) - self._effects
            self._effects += (slope / (np.bincount(slots, rates * (1 - rates), 256) + 1)).clip(
                -1, 1
            )

    def logits(self, requests: Requests, chosen: Ints, above: Ints | None = None) -> Floats:
        return self._logits[chosen]

    def position_effects(self, slots: Ints) -> Floats:
        return self._effects[slots]


class _Pages(NamedTuple):
    """One contender's pages: an entry for each ad on them."""

    candidates: Ints
    users: Ints
    prices: Floats
    mainline: Floats
    hardly_shown: Floats
    features: Floats


@dataclass
class Replay:
    """Each contender's auctions are run once, however many others it is compared with."""

    config: AuctionConfig
    log: AuctionLog

    def __post_init__(self) -> None:
        self._users = self.log.users[self.log.requests.bids.requests()]  # of each candidate
        self._auctions: dict[int, tuple[Contender, Ints, Ints, Floats]] = {}

    def compare(self, champion: Contender, challenger: Contender) -> Evidence:
        log, sides = self.log, (champion, challenger)
        slots, labels = log.slots[log.shown], log.labels[log.shown]
        total = len(log.users) + log.unreadable
        evidence = Evidence(len(log.users), int(labels.sum()))
        rebuilt = log.bidding.sum() if log.can_rerun else len(log.users)
        evidence.unrebuilt = float(1 - rebuilt / total) if total else 0.0
        if not 0 < evidence.clicks < len(labels):
            return evidence
        logged = self._score(log.shown, slots, sides)
        logits = np.stack(logged[1:]) + [side.position_effects(slots) for side in sides]
        losses = np.logaddexp(0, logits) - labels * logits
        judge = JudgeFeatures(logged)
        features = judge(logged)
        pages = [self._pages(side, sides, judge) for side in sides] if log.can_rerun else []

        def measure(weights: Ints) -> Floats:
            """[side, measure], counting each user `weights` times."""
            repeats = weights[self._users[log.shown]]
            loss = losses @ repeats / max(1, repeats.sum())
            if not pages:
                return np.asarray(loss[:, None])
            probit = Probit.fit(features, labels, repeats)
            requests = int(weights[log.users] @ log.bidding)
            return np.column_stack([loss, [_kpis(p, probit, weights, requests) for p in pages]])

        users, random = log.users.max() + 1, np.random.default_rng(0)
        values = measure(np.ones(users, np.int64))
        resampled = [_change(*measure(random.poisson(1, users))) for _ in range(_RESAMPLES)]
        margins = _T_95 * np.std(resampled, axis=0, ddof=1)
        allowance = self._allowance(pages, Probit.fit(features, labels)) if pages else 0
        names = ("log_loss", *KPIS) if pages else ("log_loss",)
        for k, name in enumerate(names):
            change, margin = float(_change(*values)[k]), float(margins[k])
            margin = math.hypot(margin, allowance * (name in _NEED_CLICKS))
            evidence.baseline[name], evidence.candidate[name] = values[:, k].tolist()
            evidence.delta[name] = Delta(change, change - margin, change + margin)
        if pages:
            evidence.unsupported = max(0.0, float(values[1, -1] - values[0, -1]))
        return evidence

    def _allowance(self, pages: list[_Pages], probit: Probit) -> float:
        """For the click model's bias, which resampling cannot see. It counts only where the two
        sides show different ads, and most where one side strays further from the logged pages.
        """
        shares = np.zeros((2, len(self.log.slots)))  # of each side's clicks, by candidate
        for own, side in zip(shares, pages, strict=True):
            clicks = probit.predict(side.features)
            own[side.candidates] = clicks / clicks.sum()
        moved = shares[:, shares.min(0) == 0].sum() / 2
        champion, challenger = shares[:, self.log.slots == LOST].sum(1)
        return float(min(_MOVED_BIAS, moved) + _UNSEEN_BIAS * abs(challenger - champion))

    def _score(self, chosen: Ints, slots: Ints, sides: tuple[Contender, Contender]) -> Scored:
        champion, challenger = (side.logits(self.log.requests, chosen) for side in sides)
        return Scored(slots, champion, challenger)

    def _pages(
        self, ranker: Contender, sides: tuple[Contender, Contender], judge: JudgeFeatures
    ) -> _Pages:
        log = self.log
        if id(ranker) not in self._auctions:
            placement, bids = rank(self.config, log.requests, ranker), log.requests.bids
            won = in_page_order(bids, placement.slots)
            won = won[log.bidding[bids.requests()[won]]]
            self._auctions[id(ranker)] = ranker, won, placement.slots[won], placement.prices[won]
        _, won, slots, prices = self._auctions[id(ranker)]
        showings = np.bincount(log.ad_numbers[log.shown], minlength=log.ad_numbers.max() + 1)
        return _Pages(
            won,
            self._users[won],
            prices,
            (slots < self.config.mainline_slots).astype(float),
            (showings[log.ad_numbers[won]] < _HARDLY_SHOWN).astype(float),
            judge(self._score(won, slots, sides)),
        )


def _kpis(pages: _Pages, probit: Probit, weights: Ints, requests: int) -> Floats:
    """`KPIS`, and then the share of revenue from ads that were hardly ever shown."""
    counts = weights[pages.users]
    clicks = probit.predict(pages.features) * counts
    revenue = clicks * pages.prices
    totals = np.array([1000 * revenue.sum(), clicks.sum(), counts.sum(), counts @ pages.mainline])
    cpc = revenue.sum() / (clicks.sum() or 1)
    unsupported = revenue @ pages.hardly_shown / (revenue.sum() or 1)
    return np.append(totals / max(1, requests), [cpc, unsupported])


def _change(baseline: Floats, candidate: Floats) -> Floats:
    """Relative to the baseline. A rise from nothing counts as +100%."""
    scale = np.where(baseline > 0, baseline, np.where(candidate > 0, candidate, 1))
    return (candidate - baseline) / scale
