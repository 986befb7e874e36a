"""Weighs a randomised log for a policy: a replayed auction, or fixed chances for each ad."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from clickloop.errors import require
from clickloop.verdict import Delta
from serving.auction import LOST, Floats, Ints
from simulator import importance
from simulator.auction_log import AuctionLog
from simulator.estimates import CLUSTERS
from simulator.importance import Logged, Target
from simulator.logbook import Logbook
from simulator.replay import Replay
from simulator.settings import Setting

_PRIOR_SHOWINGS = 300  # that pull an ad's click rate toward the average

Chances = dict[tuple[int, int], float]
"""By slot and ad."""


@dataclass
class Estimates:
    showings: int
    effective_showings: float
    modelled: dict[str, float]  # by the click model alone
    kpis: dict[str, dict[str, Delta]]


def _clusters(log: AuctionLog) -> Ints:
    """For each candidate."""
    return np.asarray(log.users[log.requests.bids.requests()] % CLUSTERS)


def _propensities(log: AuctionLog) -> Floats:
    propensities = log.propensities[log.shown]
    require(bool((propensities > 0).all()), "every shown ad needs a propensity above 0")
    return np.asarray(propensities)


def of_auction(logbook: Logbook, replay: Replay, setting: Setting) -> Estimates:
    logged, targets = {"cy": [], "rpm": []}, {"cy": [], "rpm": []}  # type: ignore[var-annotated]
    for pages in replay.pages(setting):
        log, clusters = pages.log, _clusters(pages.log)
        same = pages.slots[log.shown] == log.slots[log.shown]
        again, won = log.shown[same], np.flatnonzero(pages.slots != LOST)
        requests, ads = (
            np.bincount(c, minlength=CLUSTERS) for c in (log.users % CLUSTERS, clusters[won])
        )
        for kpi, worth in (("cy", np.ones(len(clusters))), ("rpm", 1000 * pages.prices)):
            predicted = pages.rates * worth
            rewards = (log.labels * worth)[again]
            logged[kpi].append(
                (1 / _propensities(log)[same], rewards, predicted[again], clusters[again])
            )
            sums = np.bincount(clusters, predicted, CLUSTERS)
            targets[kpi].append((requests, ads, sums, worth[won].max(initial=0)))
    return _estimates(logbook, logged, targets)


def chances_in(logs: Iterable[AuctionLog], uniform: bool) -> Chances:
    """Each ad's share of each slot, or else equal shares for all the ads that were shown."""
    counts: Counter[tuple[int, int]] = Counter()
    for log in logs:
        counts.update(_pairs(log))
    totals: Counter[int] = Counter()
    for (slot, _), count in counts.items():
        totals[slot] += count
    if uniform:
        ads = {ad for _, ad in counts}
        return {(slot, ad): 1 / len(ads) for slot in totals for ad in ads}
    return {pair: count / totals[pair[0]] for pair, count in counts.items()}


def _pairs(log: AuctionLog) -> Iterator[tuple[int, int]]:
    return zip(log.slots[log.shown].tolist(), log.ads[log.shown].tolist(), strict=True)


def of_chances(logbook: Logbook, chances: Chances) -> Estimates:
    """The model is each ad's click rate, and each half of the users gets the other half's."""
    counts: Counter[tuple[int, int, int]] = Counter()
    for sheet in logbook.sheets:
        columns = (_clusters(sheet.log) % 2, sheet.log.ads, sheet.log.labels)
        counts.update(zip(*(column[sheet.log.shown].tolist() for column in columns), strict=True))

    def rate(half: int, ad: int) -> float:
        misses, clicks = counts[1 - half, ad, 0], counts[1 - half, ad, 1]
        prior = _PRIOR_SHOWINGS * logbook.clicks / logbook.shown
        return (clicks + prior) / (misses + clicks + _PRIOR_SHOWINGS)

    expected = np.zeros((2, 256))
    for (slot, ad), chance in chances.items():
        expected[:, slot] += [chance * rate(half, ad) for half in range(2)]
    logged, targets = [], []
    for log in (sheet.log for sheet in logbook.sheets):
        clusters, slots = _clusters(log)[log.shown], log.slots[log.shown]
        require(bool(expected[0, slots].all()), "the policy leaves out a slot that the log has")
        weights = np.array([chances.get(pair, 0) for pair in _pairs(log)]) / _propensities(log)
        rates = map(rate, (clusters % 2).tolist(), log.ads[log.shown].tolist())
        logged.append((weights, log.labels[log.shown] * 1.0, np.array(list(rates)), clusters))
        requests, ads = (
            np.bincount(c, minlength=CLUSTERS) for c in (log.users % CLUSTERS, clusters)
        )
        targets.append(
            (requests, ads, np.bincount(clusters, expected[clusters % 2, slots], CLUSTERS), 1.0)
        )
    return _estimates(logbook, {"cy": logged}, {"cy": targets})


_Parts = dict[str, list[tuple]]  # type: ignore[type-arg]


def _estimates(logbook: Logbook, logged: _Parts, targets: _Parts) -> Estimates:
    estimates = Estimates(logbook.shown, 0, {}, {})
    for kpi, parts in logged.items():
        whole = Logged(*map(np.concatenate, zip(*parts, strict=True)))
        requests, ads, predicted, most = (np.array(own) for own in zip(*targets[kpi], strict=True))
        target = Target(requests.sum(0), ads.sum(0), predicted.sum(0), float(most.max()))
        estimates.kpis[kpi] = importance.estimate(whole, target)
        estimates.modelled[kpi] = float(predicted.sum() / requests.sum())
        estimates.effective_showings = importance.effective_showings(whole.weights)
    return estimates
