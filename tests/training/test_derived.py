"""The features that are worked out from the stream."""

import math
import random

import numpy as np
import pytest

from clickloop.config import Config
from clickloop.derived import DERIVED
from tests.support.traffic import MINUTE, T0, click, joined, page, random_events
from trainer.derived import Counters

NAMES = [name.split(".")[1].split(":")[0] for name in DERIVED]
WINDOW, HOUR = 10 * MINUTE, 60 * MINUTE


def derived(pages, clicks=()):
    return Counters(WINDOW).derive(joined(Config(), pages, clicks))


def bucket(value, steps):
    return math.floor(steps * math.log2(value) + 0.5)


def by_hand(pages, target, ad_id):
    """Of the counters. Every page is looked at afresh."""
    closed = [p for p in pages if p.time < target.time - WINDOW]
    every = [
        (p.time, a, label) for p in closed for a, label in zip(p.ad_ids, p.labels, strict=True)
    ]
    own = [entry for entry in every if entry[1] == ad_id]
    if not own:
        return [target.time // HOUR % 24, *[None] * 5]

    def sums(entries, life):
        fades = [2 ** ((time - every[-1][0]) / life) for time, _, _ in entries]
        return sum(fades), sum(f * label for f, (_, _, label) in zip(fades, entries, strict=True))

    usual = (sums(every, 24 * HOUR)[1] + 0.5) / (sums(every, 24 * HOUR)[0] + 1)
    values = [target.time // HOUR % 24, bucket(1 + (target.time - own[0][0]) / MINUTE, 2)]
    for life in (HOUR, 24 * HOUR):
        shown, clicks = sums(own, life)
        values += [
            bucket(shown / sums(every, life)[0], 1),
            bucket((clicks + 2) / (shown * usual + 2), 4),
        ]
    return values


def test_counters_are_those_of_the_pages_whose_windows_have_closed():
    pages = joined(Config(), *random_events(0, 250, gap=40_000))
    ids = Counters(WINDOW).derive(pages)
    expected = [by_hand(pages, p, ad_id) for p in pages for ad_id in p.ad_ids]
    for column in range(6):  # equal values have equal ids, and no others do
        pairs = {(row[column], own) for row, own in zip(expected, ids[:, column], strict=True)}
        assert len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs}) > 2


@pytest.mark.parametrize("seed", range(5))
def test_batching_and_saving_change_nothing(seed):
    pages, draw = joined(Config(), *random_events(seed, 300, gap=20_000)), random.Random(seed)
    counters, parts, start = Counters(WINDOW, 64), [], 0
    while start < len(pages):
        parts.append(counters.derive(pages[start : (start := start + draw.randint(1, 40))]))
        saved, counters = counters.arrays(), Counters(WINDOW, 64)
        counters.load(saved)
    assert np.array_equal(np.vstack(parts), Counters(WINDOW, 64).derive(pages))


def test_no_feature_knows_its_own_pages_click_or_a_later_one():
    pages = [page(n, "u", n * MINUTE, "a", "b") for n in range(30)]
    without, with_it = derived(pages), derived(pages, [click(15, "u", 15 * MINUTE, "a")])
    changed = (without != with_it).reshape(30, 2, -1).any(1)
    first = {
        name: int(changed[:, n].argmax()) for n, name in enumerate(NAMES) if changed[:, n].any()
    }
    assert first == {
        "since_clicked": 16,
        "user_click_ratio": 16,
        "click_ratio_1h": 26,
        "click_ratio_24h": 26,
    }


def test_a_user_is_remembered_for_fifty_ads_and_for_history_age():
    def times_seen(between, later):
        pages = [page("first", "u", 0, "a"), page("others", "u", 1000, *range(between))]
        return derived([*pages, page("last", "u", later, "a", "new")])[
            -2:, NAMES.index("times_seen")
        ]

    assert len(set(times_seen(49, 5000))) == 2
    assert len(set(times_seen(50, 5000))) == len(set(times_seen(0, 73 * HOUR))) == 1


def test_endless_new_ads_fill_a_fixed_table_and_spare_the_much_shown():
    pages = [page(n, None, n * MINUTE, "steady", *range(5 * n, 5 * n + 5)) for n in range(1000)]
    small, pages = Counters(WINDOW, 64), joined(Config(), pages, [])
    assert np.array_equal(small.derive(pages)[::6], Counters(WINDOW).derive(pages)[::6])
    assert len(small.arrays()["keys"]) == 64 and len(small.arrays()["pending"]) == 66
    assert small.arrays()["pending"][0, 0] == T0 + 989 * MINUTE
