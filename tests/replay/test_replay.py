"""Replay's estimates against the market's known truth."""

import tomllib

import msgspec
import numpy as np
import pytest

from clickloop.config import AuctionConfig, Config, FeaturesConfig
from clickloop.events import PAGES
from clickloop.features import Fields
from serving.auction import LOST, run_auction
from serving.ranking import probabilities
from simulator.auction_log import rebuild
from simulator.gate import decide
from simulator.market import SETTINGS, Market
from simulator.market_events import MarketEvents
from simulator.replay import Incumbent, Replay
from stream.file_join import FileJoin
from stream.logs import Event
from tests.support.traffic import T0

AUCTION = AuctionConfig(reserve=0.02, mainline_reserve=0.04)
CONFIG = Config(features=FeaturesConfig(**tomllib.loads(SETTINGS)["features"]))


class Given:
    reads_ads_above = False

    def __init__(self, logits):
        self._logits = logits

    def logits(self, requests, chosen, above=None):
        return self._logits[chosen]

    def position_effects(self, slots):
        return -0.35 * slots


def logged(requests, change=lambda page: page):
    market, traffic, events = Market(seed=5), [], []
    source = MarketEvents(market, AUCTION, T0)
    for _ in range(requests // 200):
        traffic.append(market.traffic(200))
        for kind, event in source.events(traffic[-1], market.serve(AUCTION, traffic[-1])):
            data = msgspec.json.encode(change(event) if kind == PAGES else event)
            events.append(Event(event["time"], kind, "", data))
    auctions = FileJoin(CONFIG, pytest.fail).run(sorted(events))
    return traffic, rebuild(auctions, Fields.of(CONFIG.features))


@pytest.fixture(scope="module")
def world():
    return logged(20_000)


def true_kpis(traffic, logits):
    totals = np.zeros(4)
    for part, own in zip(traffic, np.split(logits, len(traffic)), strict=True):
        slots, prices, _ = run_auction(AUCTION, part.bids, lambda _, own=own: probabilities(own))
        rates, shown = part.click_rates(slots), slots != LOST
        totals += [1000 * rates @ prices, rates.sum(), shown.sum(), (shown & (slots < 3)).sum()]
    rpm, cy, iy, mliy = totals / (200 * len(traffic))
    return {"rpm": rpm, "cy": cy, "iy": iy, "mliy": mliy, "cpc": rpm / 1000 / cy}


def test_rerunning_the_logged_scores_gives_the_logged_pages(world):
    _, log = world
    rerun = run_auction(AUCTION, log.requests.bids, lambda _: log.pctrs)
    assert np.array_equal(rerun.slots, log.slots)


@pytest.mark.parametrize(("noise", "verdict"), [(0.2, "promote"), (1.0, "reject")])
def test_estimated_changes_are_near_the_true_ones(world, noise, verdict):
    traffic, log = world
    truth, random = np.concatenate([part.logits for part in traffic]), np.random.default_rng(1)
    sides = [truth + random.normal(-(s**2) / 2, s, len(truth)) for s in (0.6, noise)]
    evidence = Replay(AUCTION, log).compare(*map(Given, sides))
    before, after = (true_kpis(traffic, logits) for logits in sides)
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
    traffic, log = world
    slots = np.split(log.slots, len(traffic))
    expected = sum(part.click_rates(own).sum() for part, own in zip(traffic, slots, strict=True))
    assert log.labels.sum() == pytest.approx(expected, abs=3 * expected**0.5)
    sent = [s for s in MarketEvents(Market(), AUCTION, T0).stream(3000) if s.kind == PAGES]
    times = [s.event["time"] for s in sent]
    assert times != sorted(times) and len(times) > len(set(times)) == 3000
