"""What the judge learns beyond the models' scores: rivalry on the page, and their blind spots."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.scored_market import ScoredMarket
from benchmarks.world import CONFIG, World
from serving.auction import LOST
from simulator.auction_log import Rebuilder
from simulator.contenders import Logged, Shadow
from simulator.logbook import Logbook
from simulator.replay import Replay
from simulator.residuals import Residuals
from simulator.settings import Setting
from simulator.traits import MOST, Traits, likenesses
from trainer.logits import probabilities

CHALLENGE = Setting(challenger=True)


@pytest.fixture(scope="module")
def market():
    return ScoredMarket.make(2, 30_000)


def with_categories(market, logs):
    categories = np.concatenate([part.categories for part in market.traffic]).astype(np.int32)
    for log in logs:
        own, categories = np.split(categories, [len(log.ads)])
        yield replace(log, traits=log.traits._replace(ads=own[:, None]))


def test_likeness_is_to_the_top_ad_and_to_any_other_above():
    random = np.random.default_rng(0)
    ads, requests = random.integers(3, size=(500, MOST), dtype=np.int32), np.arange(500) // 5
    bits = likenesses(Traits(ads[:100], 1000 * ads).looks(), np.arange(500), requests)
    for k, own in enumerate(bits):
        same = ads[k - k % 5 : k] == ads[k]
        flags = np.append(same[:1].any(0), same[1:].any(0))
        assert own == flags @ 2 ** np.arange(2 * MOST)


def test_a_challenger_that_crowds_the_page_with_rivals_is_not_flattered(market):
    bids, categories = market.bids, np.concatenate([part.categories for part in market.traffic])
    tops = categories[market.served.slots == 0]
    favoured = np.zeros(len(bids.starts) - 1, np.int64)
    favoured[bids.requests()[market.served.slots == 0]] = tops
    market.pctrs["rivals"] = market.pctrs["champion"] * np.where(
        categories == favoured[bids.requests()], 1, 0.4
    )
    truth = market.true_kpis(Setting(), "rivals")["cy"] / market.true_kpis(Setting())["cy"] - 1
    logbook = Logbook(CONFIG.auction, with_categories(market, market.logs("rivals")))
    replay = Replay(logbook, Logged(), Shadow(), "stacked")
    delta = replay.run([CHALLENGE])[0].evidence.delta["cy"]
    assert delta.low < truth < delta.high and delta.value == pytest.approx(truth, abs=0.015)


def test_rivalry_that_no_model_knows_is_in_the_judges_rates(market):
    logbook = Logbook(CONFIG.auction, with_categories(market, market.logs()))
    predicted = clicks = 0
    for pages in Replay(logbook, Logged(), Logged(), "stacked").pages(Setting()):
        log = pages.log
        requests = log.requests.bids.requests()[log.shown]
        rivals = log.shown[likenesses(log.traits.looks(), log.shown, requests) & 1 == 1]
        predicted, clicks = predicted + pages.rates[rivals].sum(), clicks + log.labels[rivals].sum()
    assert predicted == pytest.approx(clicks, rel=0.03)


def residuals_of(logs):
    residuals = Residuals(sum(len(log.times) for log in logs))
    return np.concatenate([residuals.walk(log, np.full(len(log.shown), -2.5)) for log in logs])


def test_residuals_find_a_cross_that_the_scores_lack_for_ads_that_lost_too(market):
    random, logs, effects = np.random.default_rng(0), [], []
    for log in with_categories(market, market.logs()):
        devices = random.integers(2, size=(len(log.times), 1), dtype=np.int32)
        effects.append((devices.repeat(10) + log.traits.ads[:, 0]) % 2 - 0.5)
        clicked = random.random(len(log.ads)) < probabilities(effects[-1] - 2.5)
        labels = (clicked & (log.slots != LOST)).astype(np.int64)
        logs.append(replace(log, labels=labels, traits=log.traits._replace(contexts=devices)))
    lost = market.served.slots == LOST
    assert np.corrcoef(residuals_of(logs)[lost], np.concatenate(effects)[lost])[0, 1] > 0.85


def test_no_residual_has_seen_its_own_requests_clicks(market):
    log = next(market.logs())
    changed = replace(log, labels=np.append(log.labels[:1000], 1 - log.labels[1000:]))
    same = residuals_of([log]) == residuals_of([changed])
    assert same[:1010].all() and not same[1010:1020].any()


@pytest.mark.parametrize(("features", "traits"), [("as logged", 3), (None, 0), ({"price": "x"}, 0)])
def test_traits_are_the_fields_that_losers_are_logged_with_too(features, traits):
    def change(page):
        own = {} if features == "as logged" else {"features": features}
        return page | {"candidates": [ad | own for ad in page["candidates"]]}

    logbook = Logbook(CONFIG.auction, Rebuilder()(World.make(5, 400, change).auctions))
    assert (logbook.ad_traits, logbook.unreadable) == (traits, 0)
