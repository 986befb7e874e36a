"""Runs a sheet's auctions under many settings at once, in order of time, and sums their KPIs."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from clickloop.config import AuctionConfig
from serving.auction import LOST, OUT, Floats, Ints, Rules, fill, price, rank_score
from simulator.auction_log import key_of
from simulator.settings import Setting
from simulator.sheet import UNSCORED, Sheet
from simulator.traits import Looks, likeness

REVENUE, CLICKS, ADS, MAINLINE, UNSEEN, HOPED, UNSUPPORTED, SUMS = range(8)
"""What is summed. `UNSEEN` is clicks on ads that lost in the log. `HOPED` is revenue by the
ranker's own scores, and `UNSUPPORTED` its part from ads or slots that were hardly ever shown."""


class Plan(NamedTuple):
    """A row for each setting. Settings that agree on an array share it, and name it by number."""

    slots: Ints  # mainline slots, all slots, passes
    reserves: Floats
    choices: Ints  # of the arrays below
    pctrs: Floats  # [any, rows], as is the next
    weights: Floats
    bids: Floats  # [any, candidates], as are the next two
    floors: Floats
    budgets: Floats


class Auctions(NamedTuple):
    starts: Ints
    beneath: Ints  # for each row
    depth: int  # how many winners the judge's rows take account of
    # For each request:
    usable: NDArray[np.bool_]
    clusters: Ints
    unseen_rivals: Floats  # the rank score of the best loser that the log lacks
    # For each candidate:
    accounts: Ints
    groups: Ints
    logged: NDArray[np.bool_]
    rare: NDArray[np.bool_]


class Clicks(NamedTuple):
    """What the judge says of each row."""

    rates: Floats  # [rows, kinds of slot]
    kinds: Ints  # of each slot
    rare_slots: NDArray[np.bool_]
    features: Floats  # [any, rows]
    looks: Looks  # of each candidate
    rivalry: Floats  # for each likeness, a factor of the odds; empty if ads have no traits
    bits: Ints  # those of a likeness that the judge has weights for


class Totals(NamedTuple):
    sums: Floats  # [groups, clusters, settings, SUMS]
    slopes: Floats  # [groups, settings, revenue and clicks, the judge's weights]


class Pages(NamedTuple):
    """For each candidate."""

    slots: Ints
    prices: Floats
    rates: Floats

    @classmethod
    def empty(cls, candidates: int) -> "Pages":
        return cls(np.full(candidates, LOST), np.zeros(candidates), np.zeros(candidates))


def plan(
    base: AuctionConfig,
    settings: Sequence[Setting],
    sheet: Sheet,
    pctrs: list[Floats],
    spent: Floats,
) -> Plan:
    """`spent` is what each candidate's campaign had spent that day before the log began."""
    log, configs = sheet.log, [setting.auction(base) for setting in settings]

    def shared(keys: list[Any], make: Callable[[Any], Floats]) -> tuple[list[int], Floats]:
        numbers: dict[Hashable, int] = {}
        choices = [numbers.setdefault(key, len(numbers)) for key in keys]
        return choices, np.array([make(key) for key in numbers])

    def amounts(name: str, logged: Floats) -> tuple[list[int], Floats]:
        def changed(changes: Any) -> Floats:
            new = logged
            for campaign, value in changes:
                own = log.campaigns == key_of(campaign) if campaign else True
                new = np.where(own, value.of(logged), new)
            return new

        return shared([setting.amounts(name) for setting in settings], changed)

    rankers = [(s.challenger, c.squash) for s, c in zip(settings, configs, strict=True)]
    parts = (
        shared([setting.challenger for setting in settings], pctrs.__getitem__),
        shared(rankers, lambda key: pctrs[key[0]] ** key[1]),
        amounts("bid", log.requests.bids.bids),
        amounts("floor", log.requests.bids.floors),
        amounts("budget", log.budgets),
    )
    own, weights, bids, floors, budgets = (arrays for _, arrays in parts)
    return Plan(
        np.array([(c.mainline_slots, c.slots, min(c.passes, c.slots)) for c in configs]),
        np.array([(c.reserve, c.mainline_reserve) for c in configs], float),
        np.array([choices for choices, _ in parts]).T.copy(),
        own,
        weights,
        bids,
        floors,
        budgets - spent,
    )


@numba.njit(cache=True, nogil=True, error_model="numpy")
def run(
    plan: Plan,
    auctions: Auctions,
    clicks: Clicks,
    spend: Floats,
    stride: int,
    earlier: int,
    totals: Totals,
    missing: NDArray[np.bool_],
    pages: Pages,
) -> None:
    """Adds to `totals`, and to `spend` [accounts, settings].

    If it marks rows as `missing` the rows beneath them, it must be run again once they are there.
    The last setting's pages are left in `pages`, if that has room.
    Slopes come from one request in `stride`, counting the `earlier`. A `stride` of 0 sums nothing.
    """
    # Arrays are taken out of their tuples once: Numba would count a reference at each use.
    starts, beneath, depth, usable, clusters, rivals, accounts, groups, logged, rare = auctions
    layout, reserves, choices, pctrs, weights, bids, floors, budgets = plan
    (rates, kinds, rare_slots, features, looks, rivalry, bits), (sums, slopes) = clicks, totals
    last_slots, last_prices, last_rates = pages
    most, width, count = np.diff(starts).max(), len(features), rates.shape[1]
    scores, costs = np.empty(most), np.empty(most)
    slots, winners = np.empty(most, np.int64), np.empty(most, np.int64)
    for request in range(len(usable)):
        if not usable[request]:
            continue
        first, size, cluster = (
            starts[request],
            starts[request + 1] - starts[request],
            clusters[request],
        )
        sampled = stride and (earlier + request) % stride == 0
        for s in range(len(layout)):
            rules = Rules(layout[s, 0], layout[s, 1], reserves[s, 0], reserves[s, 1])
            w, b, f = np.uint64(choices[s, 1]), np.uint64(choices[s, 2]), np.uint64(choices[s, 3])
            block, placed, free, passes = first, 0, 0, layout[s, 2] if len(missing) else 1
            while True:
                for i in range(size):
                    k, row = np.uint64(first + i), np.uint64(block + i)
                    scores[np.uint64(i)] = rank_score(
                        bids[b, k], floors[f, k], weights[w, row], rules
                    )
                for i in range(size if len(spend) else 0):
                    account = accounts[first + i]
                    if account >= 0 and spend[account, s] >= budgets[choices[s, 4], first + i]:
                        scores[i] = OUT
                for n in range(placed):
                    scores[winners[n]] = OUT
                before, wanted = placed, placed + 1 if placed + 1 < passes else rules.slots
                placed = fill(scores, 0, size, rules, free, wanted, winners, placed, slots, costs)
                for n in range(before, placed):
                    j = np.uint64(winners[n])
                    k, row = np.uint64(first) + j, np.uint64(block) + j
                    to_beat = max(costs[j], rivals[request])
                    costs[j] = price(to_beat, bids[b, k], floors[f, k], weights[w, row])
                if placed < wanted or wanted == rules.slots:
                    break
                free = slots[winners[before]] + 1
                block = _beneath(beneath, block, winners[before], missing)
            block = first
            for n in range(placed):
                j = np.uint64(winners[n])
                k, row, slot = np.uint64(first) + j, np.uint64(block) + j, np.uint64(slots[j])
                kind, group = np.uint64(kinds[slot]), np.uint64(groups[k])
                rate, alike = rates[row, kind], np.uint64(0)
                if n and len(rivalry):
                    alike = likeness(looks, first, winners, n)
                    rate *= rivalry[alike] / (1 - rate + rate * rivalry[alike])
                revenue, at = rate * costs[j], (group, np.uint64(cluster), np.uint64(s))
                if n < depth and n + 1 < placed:
                    block = _beneath(beneath, block, winners[n], missing)
                if accounts[k] >= 0:
                    spend[accounts[k], s] += revenue
                if len(last_slots) and s == len(layout) - 1:
                    last_slots[k], last_prices[k], last_rates[k] = slots[j], costs[j], rate
                if not stride:
                    continue
                sums[at[0], at[1], at[2], REVENUE] += revenue
                sums[at[0], at[1], at[2], CLICKS] += rate
                sums[at[0], at[1], at[2], ADS] += 1
                sums[at[0], at[1], at[2], MAINLINE] += slots[j] < rules.mainline_slots
                sums[at[0], at[1], at[2], UNSEEN] += rate * (not logged[k])
                hoped = pctrs[np.uint64(choices[s, 0]), row] * costs[j]
                sums[at[0], at[1], at[2], HOPED] += hoped
                sums[at[0], at[1], at[2], UNSUPPORTED] += hoped * (rare[k] | rare_slots[slot])
                if sampled:
                    for kpi in range(2):
                        slope = stride * (1 - rate) * (rate if kpi else revenue)
                        for d in range(width):
                            slopes[group, s, kpi, d] += slope * features[d, row]
                        slopes[group, s, kpi, width + np.int64(kind)] += slope
                        slopes[group, s, kpi, width + count + np.int64(kind)] += (
                            slope * features[0, row]
                        )
                        for d in range(len(bits)):
                            flag = np.int64(alike) >> bits[d] & 1
                            slopes[group, s, kpi, width + 2 * count + d] += slope * flag


@numba.njit(inline="always")
def _beneath(beneath: Ints, block: int, winner: int, missing: NDArray[np.bool_]) -> int:
    """The block of rows beneath a winner, or for now the same one."""
    if beneath[block + winner] == UNSCORED:
        missing[block + winner] = True
        return block
    return int(beneath[block + winner])
