import random

import pytest

from clickloop.events import CLICKS, PAGES
from tests.support.bench import Bench
from tests.support.reference import in_order, reference_join
from tests.support.traffic import interleaved, last_time, random_events

RULES = {"window": 20_000, "history": 3, "history_age": 40_000}


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    """So that these few pages are saved both loose and packed, and leave both whole and split."""
    monkeypatch.setattr("stream.journal._FEWEST_PACKED", 2)
    monkeypatch.setattr("stream.journal._PACK_BYTES", 1500)


def play(seed, disorder, grace):
    """Two topics, read in any batches at any relative pace, with commits and restarts anywhere."""
    draw, bench = random.Random(seed), Bench(grace=grace, **RULES)
    pages, clicks = random_events(seed, 150, RULES["window"], users=4)
    events = interleaved(pages, clicks, disorder, seed)
    topics = [[event for kind, event in events if kind == topic] for topic in (PAGES, CLICKS)]
    while any(topics):
        kind, size = draw.randrange(2), draw.choice([1, 1, 2, 5, 30])
        bench.send(kind, *topics[kind][:size])
        del topics[kind][:size]
        if (chance := draw.random()) < 0.4:
            bench.commit()
        if chance < 0.15:
            bench.restart()
    bench.end(last_time(pages, clicks))
    return bench, pages, clicks


@pytest.mark.parametrize("seed", range(100))
def test_order_within_grace_batching_and_restores_change_nothing(seed):
    bench, pages, clicks = play(seed, disorder=5000, grace=5000)
    assert bench.examples == reference_join(pages, clicks, **RULES)
    assert [page.sequence for page in bench.pages] == list(range(1, len(bench.pages) + 1))


@pytest.mark.parametrize("seed", range(50))
def test_in_any_order_every_record_is_accounted_for(seed):
    bench, pages, clicks = play(seed, disorder=60_000, grace=1000)
    outcomes = ("pages", "clicks", "repeated_pages", "repeated_clicks", "rejects")
    assert sum(bench.counts.get(name, 0) for name in outcomes) == len(pages) + len(clicks)
    assert sum(sum(page.labels) for page in bench.pages) == bench.counts["clicks"]
    assert [p["time"] for p in bench.examples] == [p["time"] for p in in_order(bench.examples)]


@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_no_history_holds_the_future(seed):
    bench, pages, _ = play(seed, disorder=15_000, grace=0)
    for example in bench.examples:
        earlier = {
            str(ad["ad_id"])
            for page in pages
            if str(page["user_id"]) == example["user_id"] and page["time"] < example["time"]
            for ad in page["ads"]
        }
        assert set(example["clicked"] + example["unclicked"]) <= earlier
