"""Reruns logged auctions for a baseline and for some settings, and says how the KPIs would differ.

One judge gives the clicks on every side's pages, the baseline's included. Bids are held as logged,
unless a setting changes them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from clickloop.verdict import Evidence
from serving.auction import LOST, Floats, Ints
from simulator import estimates, grid
from simulator.auction_log import AuctionLog
from simulator.budgets import Accounts, Day, Ledger
from simulator.contenders import Contender, Version
from simulator.estimates import CLUSTERS, Side
from simulator.fidelity import last_shown, price_slack
from simulator.judge import SLOT_SHOWINGS, Facts
from simulator.logbook import Logbook
from simulator.settings import Setting
from simulator.sheet import Sheet
from simulator.showings import facts_of, fit_judge, judge_depth, losses, showings_of
from simulator.slices import Slices

_SLOPE_REQUESTS = 5000  # enough to tell how the KPIs depend on the judge's weights
_VERSION_DOUBT = 2.0  # a network errs in more ways than the judge can learn from its scores
_CHAMPION_DOUBT = 0.6  # but far fewer against the one that served the log, if its ads have traits
_AMPLE_CLICKS = 25_000  # and it has this many to learn them from
_SERVED = 0.02  # of a version's clicks, at most, are on ads that lost in a log that it served
_AT_ONCE = 256  # settings


@dataclass
class Result:
    evidence: Evidence
    slices: dict[str, Evidence] = field(default_factory=dict)


class Pages(NamedTuple):
    """One setting's pages, with an entry for each of a log's candidates."""

    log: AuctionLog
    slots: Ints
    prices: Floats
    rates: Floats


class Replay:
    def __init__(
        self, logbook: Logbook, baseline: Contender, challenger: Contender, judge: str
    ) -> None:
        self._logbook, self._sides = logbook, (baseline, challenger)
        showings = showings_of(logbook, self._sides)
        self._judge = self._losses = None
        if 0 < showings.labels.sum() < len(showings.labels):
            self._losses = losses(showings, self._sides) / len(showings.labels)
            if logbook.has("bid"):
                self._judge, self._residuals = fit_judge(logbook, self._sides, showings, judge)

    def accuracy(self, challenger: bool = True) -> Evidence:
        """What can be said with no auction."""
        logbook = self._logbook
        evidence = Evidence(logbook.requests, logbook.clicks)
        evidence.unrebuilt = logbook.unreadable / max(1, logbook.requests + logbook.unreadable)
        if self._losses is not None and challenger:
            evidence.baseline["log_loss"], evidence.candidate["log_loss"] = self._losses.sum(
                1
            ).tolist()
            evidence.delta["log_loss"] = estimates.loss_change(self._losses)
        return evidence

    def run(self, settings: Sequence[Setting], by: str = "") -> list[Result]:
        """`by` is "campaign", or the context field that the logbook was rebuilt with."""
        if self._judge is None:
            return [Result(self.accuracy(setting.challenger)) for setting in settings]
        parts = (settings[k : k + _AT_ONCE] for k in range(0, len(settings), _AT_ONCE))
        return [result for part in parts for result in self._run(part, Slices(self._logbook, by))]

    def _run(self, settings: Sequence[Setting], slices: Slices) -> Iterator[Result]:
        assert self._judge is not None
        logbook, covariance = self._logbook, self._judge.covariance
        run = _Run([Setting(), *settings], slices, len(covariance))
        for sheet, residuals in zip(logbook.sheets, self._residuals, strict=True):
            self._auctions(run, sheet, residuals)
        sums, slopes = run.totals
        total = logbook.requests + logbook.unreadable
        doubt = self._doubt(Side(sums[:, :, 0].sum(0), slopes[:, 0].sum(0)))

        def compare(evidence: Evidence, groups: slice, number: int, requests: int) -> Evidence:
            before, after = (
                Side(sums[groups, :, s].sum(0), slopes[groups, s].sum(0)) for s in (0, number)
            )
            evidence.baseline |= before.kpis(requests)
            evidence.candidate |= after.kpis(requests)
            stranded = run.stranded(number) / float(sums[:, :, 0, grid.REVENUE].sum() or 1)
            evidence.unsupported = estimates.unsupported(before, after) + stranded
            evidence.delta |= estimates.changes(before, after, covariance, stranded, doubt)
            return evidence

        for number, setting in enumerate(settings, 1):
            evidence = compare(self.accuracy(setting.challenger), slice(None), number, run.requests)
            evidence.unrebuilt = (total - run.requests - run.failed) / total
            evidence.failed, evidence.rerun_error = run.failed / total, logbook.rerun_error
            result = Result(evidence)
            for group, name in enumerate(slices.names):
                requests = slices.requests(group, run.requests)
                own = compare(Evidence(requests), slice(group, group + 1), number, requests)
                level = slices.level(group, float(sums[group, :, 0, grid.CLICKS].sum()))
                for kpis, kpi in product((own.baseline, own.candidate), ("rpm", "cy")):
                    kpis[kpi] *= level
                result.slices[name] = own
            yield result

    def _doubt(self, baseline: Side) -> float:
        """What the allowance for ads that lost in the log is multiplied by."""
        if not isinstance(self._sides[1], Version):
            return 1.0
        served = baseline.share(grid.UNSEEN, grid.CLICKS) < _SERVED
        champion = served and isinstance(self._sides[0], Version)
        if not (champion and self._logbook.ad_traits):
            return _VERSION_DOUBT
        shortfall = max(1.0, _AMPLE_CLICKS / self._logbook.clicks)
        return min(_VERSION_DOUBT, _CHAMPION_DOUBT * math.cbrt(shortfall))

    def pages(self, setting: Setting) -> Iterator[Pages]:
        assert self._judge is not None
        run = _Run([setting], Slices(self._logbook, ""), len(self._judge.covariance))
        for sheet, residuals in zip(self._logbook.sheets, self._residuals, strict=True):
            if pages := self._auctions(run, sheet, residuals, keep=True):
                yield pages

    def _auctions(
        self, run: "_Run", sheet: Sheet, residuals: Floats, keep: bool = False
    ) -> Pages | None:
        """Runs a sheet until every score that its auctions come to is there, and then counts it."""
        logbook, log = self._logbook, sheet.log
        if not len(log.times):
            return None
        accounts = Accounts.of(log)
        spent = logbook.ledger.spent_earlier(accounts)
        varies = any(side.reads_ads_above(log) for side in self._sides)
        pages = grid.Pages.empty(len(log.ads) * keep)
        spend = run.spend(accounts)
        while True:
            pctrs = [sheet.pctrs(side) for side in self._sides]
            plan = grid.plan(logbook.config, run.settings, sheet, pctrs, spent)
            auctions, failed = self._describe(sheet, pctrs, accounts, run.slices)
            inputs = (plan, auctions, self._clicks(sheet, residuals))
            missing = np.zeros(len(sheet.candidates) * varies, bool)
            if varies:
                grid.run(*inputs, spend.copy(), 0, 0, run.totals, missing, grid.Pages.empty(0))
            if not missing.any():
                break
            sheet.grow(np.flatnonzero(missing))
        stride = max(1, logbook.requests // _SLOPE_REQUESTS // (20 if run.slices.names else 1))
        grid.run(*inputs, spend, stride, run.requests, run.totals, missing, pages)
        run.settle(
            accounts, spend, plan.budgets[:, accounts.firsts][plan.choices[:, 4]].T, logbook.ledger
        )
        run.requests += int(auctions.usable.sum())
        run.failed += failed
        run.slices.count(log, auctions.usable)
        return Pages(log, *pages)

    def _describe(
        self, sheet: Sheet, pctrs: list[Floats], accounts: Accounts, slices: Slices
    ) -> tuple[grid.Auctions, int]:
        """And how many requests a model could not score."""
        logbook, log = self._logbook, sheet.log
        bids = log.requests.bids
        lacking, failed = log.wherever(np.isnan(bids.bids)), np.zeros(len(log.times), bool)
        for side, own in zip(self._sides, pctrs, strict=True):
            faults = failed if isinstance(side, Version) else lacking
            faults[bids.requests()[sheet.candidates[np.isnan(own)]]] = True
        rivals = np.zeros(len(log.times)) if logbook.has_losers else _rivals(logbook, log, pctrs[0])
        auctions = grid.Auctions(
            bids.starts,
            sheet.beneath,
            judge_depth(logbook, sheet, self._sides),
            ~(lacking | failed),
            log.users % CLUSTERS,
            rivals,
            accounts.of_candidates,
            slices.groups(log),
            log.slots != LOST,
            logbook.hardly_shown(log),
        )
        return auctions, int((failed & ~lacking).sum())

    def _clicks(self, sheet: Sheet, residuals: Floats) -> grid.Clicks:
        judge = self._judge
        assert judge is not None
        facts = facts_of(self._logbook, sheet, self._sides, residuals)
        facts = Facts(np.nan_to_num(facts.baseline), np.nan_to_num(facts.challenger), *facts[2:])
        features, rare = judge.features(facts), self._logbook.slots < SLOT_SHOWINGS
        by_feature, looks = np.ascontiguousarray(features.T), sheet.log.traits.looks()
        return grid.Clicks(
            judge.rates(features), judge.kinds, rare, by_feature, looks, judge.rivalry, judge.bits
        )


def _rivals(logbook: Logbook, log: AuctionLog, pctrs: Floats) -> Floats:
    """Where no losers are logged, a last price that no floor or reserve explains tells of one."""
    config, last, rivals = logbook.config, last_shown(log), np.zeros(len(log.times))
    weights, prices = pctrs[last] ** config.squash, log.prices[last]
    mainline = log.slots[last] < config.mainline_slots
    reserves = np.maximum(config.reserve, config.mainline_reserve * mainline)
    least = prices - price_slack(log, pctrs[: len(log.ads)])[last]
    rivalled = (least > log.requests.bids.floors[last]) & (least * weights > reserves)
    rivals[log.requests.bids.requests()[last]] = np.where(rivalled, prices * weights, 0)
    return rivals


class _Run:
    """What builds up from one sheet to the next."""

    def __init__(self, settings: list[Setting], slices: Slices, weights: int) -> None:
        self.settings, self.slices = settings, slices
        groups = max(1, len(slices.names))
        self.totals = grid.Totals(
            np.zeros((groups, CLUSTERS, len(settings), grid.SUMS)),
            np.zeros((groups, len(settings), 2, weights)),
        )
        self.requests = self.failed = 0
        self._spend: dict[Day, Floats] = {}  # under each setting
        self._left: dict[Day, Floats] = {}  # to campaigns that the log drops

    def spend(self, accounts: Accounts) -> Floats:
        """So far: [accounts, settings]."""
        fresh = np.zeros(len(self.settings))
        return np.array([self._spend.get(day, fresh) for day in accounts.days]).reshape(
            -1, len(fresh)
        )

    def settle(self, accounts: Accounts, spend: Floats, budgets: Floats, ledger: Ledger) -> None:
        for day, own, budget in zip(accounts.days, spend, budgets, strict=True):
            self._spend[day] = own.copy()
            if ledger.dropped(day):
                self._left[day] = (budget - own).clip(0)
        first = min((day for _, day in accounts.days), default=0)
        if self._spend and next(iter(self._spend))[1] < first - 1:
            self._spend = {day: own for day, own in self._spend.items() if day[1] >= first - 1}

    def stranded(self, number: int) -> float:
        """The money that a setting leaves to such campaigns, beyond what the baseline does."""
        return max(0.0, sum(float(left[number] - left[0]) for left in self._left.values()))
