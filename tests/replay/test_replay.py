"""Replay's estimates against the market's known truth."""

import numpy as np
import pytest

from benchmarks.world import CONFIG, World
from clickloop.events import PAGES
from clickloop.features import Fields
from serving.auction import Placement, run_auction
from serving.ranking import rank
from simulator.auction_log import rebuild
from simulator.gate import decide
from simulator.market import Market
from simulator.market_events import MarketEvents
from simulator.replay import Incumbent, Replay
from tests.support.traffic import T0

AUCTION = CONFIG.auction


class Given:
    reads_ads_above = False

    def __init__(self, logits):
        self._logits = logits

    def logits(self, requests, chosen, above=None):
        return self._logits[chosen]

    def position_effects(self, slots):
        return -0.35 * slots


def logged(requests, change=dict):
    world = World.make(5, requests, change)
    return world, rebuild(world.auctions, Fields.of(CONFIG.features))


@pytest.fixture(scope="module")
def world():
    return logged(20_000)


def test_rerunning_the_logged_scores_gives_the_logged_pages(world):
    _, log = world
    rerun = run_auction(AUCTION, log.requests.bids, lambda _: log.pctrs)
    assert np.array_equal(rerun.slots, log.slots)


@pytest.mark.parametrize(("noise", "verdict"), [(0.2, "promote"), (1.0, "reject")])
def test_estimated_changes_are_near_the_true_ones(world, noise, verdict):
    market, log = world
    truth, random = (
        np.concatenate([part.logits for part in market.traffic]),
        np.random.default_rng(1),
    )
    sides = [truth + random.normal(-(s**2) / 2, s, len(truth)) for s in (0.6, noise)]
    evidence = Replay(AUCTION, log).compare(*map(Given, sides))
    before, after = (market.true_kpis(rank(AUCTION, log.requests, Given(s))) for s in sides)
    for kpi, delta in evidence.delta.items():
        if kpi != "log_loss":
            assert delta.value == pytest.approx(after[kpi] / before[kpi] - 1, abs=0.02), kpi
            assert evidence.baseline[kpi] == pytest.approx(before[kpi], rel=0.08), kpi
    assert decide(evidence, False, 1000)[0] == verdict


def test_a_model_against_itself_changes_nothing(world):
    evidence = Replay(AUCTION, world[1]).compare(Incumbent(world[1]), Incumbent(world[1]))
    assert {(d.value, d.low, d.high) for d in evidence.delta.values()} == {(0, 0, 0)}


def test_a_log_with_no_losers_is_judged_on_accuracy_alone():
    _traffic, log = logged(1000, lambda page: page | {"candidates": None})
    evidence = Replay(AUCTION, log).compare(Incumbent(log), Given(np.zeros(len(log.slots))))
    assert (list(evidence.delta), evidence.unrebuilt) == (["log_loss"], 0)


@pytest.mark.parametrize("candidates", [[{"ad_id": "x"}], "unreadable"])
def test_auctions_that_cannot_be_rebuilt_withhold_the_verdict(candidates):
    def spoil(page):
        return page | {"candidates": candidates} if page["time"] % 1000 == 0 else page

    _, log = logged(2000, spoil)
    evidence = Replay(AUCTION, log).compare(Incumbent(log), Incumbent(log))
    assert evidence.unrebuilt == pytest.approx(0.1)
    assert decide(evidence, True, 1000)[0] == "withheld"


def test_the_market_clicks_as_often_as_it_says_and_sends_late_and_repeated_events(world):
    market, log = world
    expected = 20_000 * market.true_kpis(Placement(log.slots, log.pctrs, log.pctrs))["cy"]
    assert log.labels.sum() == pytest.approx(expected, abs=3 * expected**0.5)
    sent = [s for s in MarketEvents(Market(), AUCTION, T0).stream(3000) if s.kind == PAGES]
    times = [s.event["time"] for s in sent]
    assert times != sorted(times) and len(times) > len(set(times)) == 3000
