"""The features that are worked out from the stream."""

import math
import random

import numpy as np
import pytest

from clickloop.config import Config
from clickloop.derived import DERIVED, EDITIONS, pack_derived
from tests.support.traffic import MINUTE, T0, click, joined, page, random_events
from trainer.derived import Counters, ad_keys, shown_entries

NAMES = [name.split(".")[1].split(":")[0] for name in DERIVED]
AFFINITY = NAMES.index("affinity")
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
        "affinity": 16,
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


def two_camps(count=3000):
    """Users of each camp mostly click its ads, which have nothing else in common."""
    draw, pages, clicks = random.Random(0), [], []
    for n in range(count):
        user, ads = draw.randrange(100), draw.sample(range(60), 4)
        pages.append(page(n, user, n * MINUTE, *ads))
        liked = [ad for ad in ads if draw.random() < (0.3 if ad % 2 == user % 2 else 0.03)]
        clicks += [click(n, user, n * MINUTE, ad) for ad in liked]
    return pages, clicks


def affinities(pages):
    counters, entries = Counters(WINDOW), shown_entries(pages)
    counters.add(entries)
    sizes = np.array([len(own.labels) for own in pages])
    return counters.values(pages, ad_keys([own.ads for own in pages]), sizes)[:, AFFINITY]


def test_affinity_finds_the_ads_that_like_minded_users_click():
    pages = joined(Config(), *two_camps())
    own_camp = np.array([int(p.user_id) % 2 == int(ad) % 2 for p in pages for ad in p.ad_ids])
    values, own_camp = affinities(pages)[-2000:], own_camp[-2000:]
    known = values > -999
    assert known.mean() > 0.7 and ((values > 0) == own_camp)[known].mean() > 0.9


def test_affinity_knows_another_users_click_only_after_the_window():
    pages, clicks = two_camps(1000)
    before = affinities(joined(Config(), pages, clicks))
    last, user = 900, pages[900]["user_id"]
    more = [click(last, user, last * MINUTE, ad["ad_id"]) for ad in pages[last]["ads"]]
    changed = (before != affinities(joined(Config(), pages, clicks + more))).reshape(-1, 4).any(1)
    others = [n for n in changed.nonzero()[0] if pages[n]["user_id"] != user]
    assert not changed[: last + 1].any() and others[0] > last + WINDOW // MINUTE


def test_there_is_no_affinity_without_a_click_in_history_age_or_for_the_clicked_ad():
    def known(user, later):
        pages = [page(0, "u", 0, "a", "b"), page(1, user, later, "a", "b", "new")]
        return list(affinities(joined(Config(), pages, [click(0, "u", 0, "a")]))[2:] > -999)

    assert known("u", HOUR) == [False, True, False]
    assert known("v", HOUR) == known(None, HOUR) == known("u", 73 * HOUR) == [False] * 3


def test_a_server_that_has_counted_all_agrees_with_the_trainer():
    pages, clicks = two_camps(500)
    *pages, last = joined(Config(), [*pages, page("last", 7, 10 * HOUR, *range(60))], clicks)
    trainer, server = Counters(WINDOW), Counters(0)
    trainer.derive(pages)
    server.load(trainer.arrays())
    server.count_all()
    asked = [last], ad_keys([last.ads]), np.array([60])
    values = server.values(*asked)
    assert np.array_equal(values, trainer.values(*asked)) and len(set(values[:, AFFINITY])) > 3


@pytest.mark.parametrize("edition", [1, 2])
def test_logged_values_have_the_say_and_the_rest_are_worked_out(edition):
    pages, clicks = two_camps(100)
    expected, values = derived(pages, clicks), list(range(len(EDITIONS[edition])))
    for ad in pages[-1]["ads"][1:]:
        ad[f"derived/{edition}"] = values
    expected[-3:, : len(values)] = np.frombuffer(pack_derived(values), "<i8")
    assert np.array_equal(derived(pages, clicks), expected)
