"""Replay's estimates against the market's known truth, and against a plain loop."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.peers import plain_auction
from benchmarks.scored_market import ScoredMarket
from benchmarks.served_models import Served
from benchmarks.world import CONFIG, World
from clickloop.config import AuctionConfig, TrainConfig
from clickloop.events import PAGES
from clickloop.model_config import ModelConfig
from serving.auction import LOST, Placement, in_page_order, run_auction
from simulator import spool
from simulator.auction_log import Rebuilder
from simulator.contenders import Logged, Shadow
from simulator.logbook import Logbook
from simulator.replay import Replay
from simulator.settings import Setting, grid
from simulator.synthetic.events import MarketEvents
from simulator.synthetic.market import Market
from simulator.trials.gate import decide
from simulator.whatif import refusal
from tests.support.traffic import T0
from trainer.logits import probabilities

AUCTION = CONFIG.auction
CHALLENGE = Setting(challenger=True)


@pytest.fixture(scope="module")
def market():
    return ScoredMarket.make(0, 40_000)


@pytest.fixture(scope="module")
def limited():
    return ScoredMarket.make(1, 8000, budgets=True)


def replay_of(market, model="champion", judge="stacked", config=AUCTION):
    return Replay(Logbook(config, market.logs(model)), Logged(), Shadow(), judge)


def check(evidence, market, setting, model, tolerance):
    before, after = market.true_kpis(Setting()), market.true_kpis(setting, model)
    for kpi in before:
        assert evidence.delta[kpi].value == pytest.approx(
            after[kpi] / before[kpi] - 1, abs=tolerance
        ), kpi
        assert evidence.baseline[kpi] == pytest.approx(before[kpi], rel=0.04), kpi


@pytest.mark.parametrize("judge", ["stacked", "probit", "trees"])
def test_every_judge_comes_near_the_true_change_of_a_setting(market, judge):
    settings = [grid([o])[0] for o in ("reserve=0.04", "squash=0.8", "floor=0.4", "bid.c3=+30%")]
    for setting, result in zip(settings, replay_of(market, judge=judge).run(settings), strict=True):
        check(result.evidence, market, setting, "champion", 0.01)
        assert result.evidence.rerun_error == 0


@pytest.mark.parametrize(
    ("model", "of_successor", "of_rival"),
    [
        ("more_data", "promote", None),
        ("better_features", "promote", "promote"),
        ("overfit", "reject", "reject"),
        ("noisy", "reject", "reject"),
        ("forgot_bad_ads", "withheld", "withheld"),
    ],
)
def test_each_kind_of_challenger_is_estimated_and_gated(market, model, of_successor, of_rival):
    evidence = replay_of(market, model).run([CHALLENGE])[0].evidence
    check(evidence, market, CHALLENGE, model, 0.025)
    assert decide(evidence, True, 1000)[0] == of_successor
    assert of_rival in (None, decide(evidence, False, 1000)[0])


def test_a_model_against_itself_changes_nothing(market):
    evidence = replay_of(market).run([CHALLENGE])[0].evidence
    assert {(d.value, d.low, d.high) for d in evidence.delta.values()} == {(0, 0, 0)}


def test_slots_that_the_log_never_filled_withhold_the_verdict(market):
    evidence = replay_of(market).run(grid(["mainline_slots=6"]))[0].evidence
    assert decide(evidence, False, 1000)[0] == "withheld"


@pytest.mark.parametrize("seed", range(6))
def test_the_grid_is_the_plain_auction_with_budgets_in_time_order(limited, seed):
    draw = np.random.default_rng(seed).choice
    options = {"reserve": [0, 0.05], "mainline_reserve": [0, 0.1], "squash": [0, 0.5, 1]}
    options |= {"mainline_slots": [1, 3], "sidebar_slots": [0, 1]}
    (setting,) = grid(f"{key}={draw(values)}" for key, values in options.items())
    pages = list(replay_of(limited).pages(setting))
    slots, prices, rates = (np.concatenate([own[k] for own in pages]) for k in (1, 2, 3))
    offers = limited.offers(limited.bids, limited.pctrs["champion"], limited.budgets)
    plain = list(plain_auction.pages(setting.auction(AUCTION), offers, lambda k, *_: rates[k]))
    won = sorted(shown.number for shown in plain)
    assert np.flatnonzero(slots != LOST).tolist() == won
    assert [slots[shown.number] for shown in plain] == [shown.slot for shown in plain]
    assert np.allclose([prices[shown.number] for shown in plain], [shown.price for shown in plain])


def test_budgets_cap_what_higher_bids_bring_in(limited):
    (setting,) = grid(["bid=+20%"])
    evidence = replay_of(limited).run([setting])[0].evidence
    truth = limited.true_kpis(setting)["rpm"] / limited.true_kpis(Setting())["rpm"] - 1
    assert evidence.delta["rpm"].value == pytest.approx(truth, abs=0.015) and truth < 0.16
    assert evidence.rerun_error == 0


def test_a_log_that_starts_late_in_the_day_finds_the_campaigns_that_have_run_out(limited):
    logbook = Logbook(AUCTION, list(limited.logs())[3:])
    pages = next(Replay(logbook, Logged(), Logged(), "stacked").pages(Setting()))
    assert logbook.rerun_error == 0
    assert (pages.slots != pages.log.slots).mean() < 0.02


def test_slices_add_up_to_the_whole_and_have_their_own_clicks(market):
    result = replay_of(market).run(grid(["squash=0.8"]), "campaign")[0]
    for kpi, tolerance in (("iy", 1e-9), ("rpm", 0.01)):
        total = sum(part.candidate[kpi] for part in result.slices.values())
        assert total == pytest.approx(result.evidence.candidate[kpi], rel=tolerance)
    clicks = [40_000 * result.slices[f"c{n}"].baseline["cy"] for n in range(20)]
    assert clicks == pytest.approx(np.bincount(market.campaigns, market.labels).tolist(), abs=10)


def test_a_log_on_disk_gives_what_one_in_memory_does(limited, monkeypatch):
    in_memory = replay_of(limited, "noisy").run([CHALLENGE])
    monkeypatch.setattr(spool, "_IN_MEMORY", 1)
    assert replay_of(limited, "noisy").run([CHALLENGE]) == in_memory


@pytest.fixture(scope="module")
def served():
    small = ModelConfig(rows=2**14, codewords=2**14, layers=(16,), attention=8)
    return Served.make(0, (2000, 3000), 3000, replace(CONFIG, model=small, train=TrainConfig()))


def rank(config, requests, scorer):
    def score(slots):
        waiting, winners = np.flatnonzero(slots == LOST), in_page_order(requests.bids, slots)
        return probabilities(scorer.logits(requests, waiting, winners))

    return run_auction(config, requests.bids, score, config.passes if scorer.reads_ads_above else 1)


@pytest.mark.parametrize("passes", [1, 2, 3, 9])
@pytest.mark.parametrize("name", ["dstn/2", "memonet/2"])
def test_replay_gives_the_pages_that_serving_does_in_any_number_of_passes(served, name, passes):
    logbook, version = Logbook(AUCTION, served.logs), served.versions[name]
    (setting,) = grid([f"passes={passes}", "squash=0.7"])
    replay = Replay(logbook, served.versions["dstn/1"], version, "stacked")
    for pages in replay.pages(replace(setting, challenger=True)):
        placement = rank(setting.auction(AUCTION), pages.log.requests, version.scorer)
        assert (pages.slots != placement.slots).mean() < 0.001  # batches round differently
        assert np.isclose(pages.prices, placement.prices, 1e-3).mean() > 0.999
    assert logbook.rerun_error == 0


def test_a_request_is_scored_once_for_a_model_however_many_settings(served, monkeypatch):
    version, scored = served.versions["memonet/2"], []
    logits = version.scorer.logits
    monkeypatch.setattr(
        version.scorer, "logits", lambda r, c, a: scored.append(len(c)) or logits(r, c, a)
    )
    logbook = Logbook(AUCTION, served.logs)
    settings = [replace(s, challenger=True) for s in grid(["squash=0.5,1", "reserve=0,0.1"])]
    Replay(logbook, Logged(), version, "stacked").run(settings)
    assert sum(scored) == logbook.candidates


def test_a_model_that_gives_no_finite_score_fails_the_simulation(served, monkeypatch):
    version = served.versions["memonet/2"]
    logits = version.scorer.logits
    monkeypatch.setattr(
        version.scorer, "logits", lambda r, c, a: np.where(c % 100, logits(r, c, a), np.inf)
    )
    replay = Replay(Logbook(AUCTION, served.logs), Logged(), version, "stacked")
    evidence = replay.run([CHALLENGE])[0].evidence
    assert evidence.failed == pytest.approx(0.1, abs=0.01)
    assert decide(evidence, True, 1000)[0] == "withheld"


def evidence_of(change, config=AUCTION):
    logbook = Logbook(config, Rebuilder()(World.make(5, 2000, change).auctions))
    return Replay(logbook, Logged(), Logged(), "stacked").run([Setting()])[0].evidence


@pytest.mark.parametrize("candidates", [[{"ad_id": "x"}], [{"ad_id": "x", "bid": 1}], "unreadable"])
def test_auctions_that_cannot_be_rebuilt_withhold_the_verdict(candidates):
    evidence = evidence_of(lambda p: p | {"candidates": candidates} if p["time"] % 1000 == 0 else p)
    assert (evidence.unrebuilt, evidence.rerun_error) == (pytest.approx(0.1), 0)
    assert decide(evidence, True, 1000)[0] == "withheld"


@pytest.mark.parametrize(
    "wrong", [{"mainline_reserve": 0.08}, {"squash": 0.9}, {"sidebar_slots": 0}]
)
def test_settings_that_are_not_the_logs_withhold_the_verdict(wrong):
    verdict, why = decide(evidence_of(dict, replace(AUCTION, **wrong)), True, 1000)
    assert verdict == "withheld" and "set [auction] to match" in why


@pytest.mark.parametrize(
    ("key", "decimals"), [("price", 2), ("price", 3), ("pctr", 3), ("pctr", 4)]
)
def test_rounded_prices_and_scores_are_no_infidelity(key, decimals):
    def rounded(ads):
        return [ad | {key: round(ad[key], decimals)} if key in ad else ad for ad in ads]

    evidence = evidence_of(lambda p: p | {side: rounded(p[side]) for side in ("ads", "candidates")})
    assert evidence.rerun_error < (0.02 if (key, decimals) == ("pctr", 3) else 0.002)


def test_budgets_with_no_prices_logged_are_replayed_as_with_them(limited):
    logs = [replace(log, prices=log.prices * np.nan) for log in limited.logs()]
    without = Replay(Logbook(AUCTION, logs), Logged(), Logged(), "stacked").run([Setting()])
    assert without[0].evidence.baseline == replay_of(limited).run([Setting()])[0].evidence.baseline


def test_more_budget_for_campaigns_that_the_log_drops_is_withheld(limited):
    ledger, logs = Logbook(AUCTION, limited.logs()).ledger, []
    for log in limited.logs():  # with no budget and no bid that can win, as good as gone
        gone = ledger.maybe_spent(log)
        log.requests.bids.floors[gone] = np.inf
        logs.append(replace(log, budgets=np.where(gone, np.nan, log.budgets)))
    (setting,) = grid(["budget=+50%"])
    evidence = (
        Replay(Logbook(AUCTION, logs), Logged(), Logged(), "stacked").run([setting])[0].evidence
    )
    truth = limited.true_kpis(setting)["rpm"] / limited.true_kpis(Setting())["rpm"] - 1
    assert evidence.delta["rpm"].value < truth - 0.03 and truth < evidence.delta["rpm"].high
    assert decide(evidence, False, 1000)[0] == "withheld"


def test_a_lower_reserve_is_refused_if_the_log_leaves_out_what_was_under_it():
    def eligible(page):
        return page | {
            "candidates": [c for c in page["candidates"] if c["bid"] * c["pctr"] >= 0.02]
        }

    settings = grid(["reserve=0.01,0.03"])
    for change, refused in ((dict, [False, False]), (eligible, [True, False])):
        logbook = Logbook(AUCTION, Rebuilder()(World.make(5, 1000, change).auctions))
        assert [bool(refusal(logbook, setting)) for setting in settings] == refused


def test_the_market_clicks_as_often_as_it_says_and_sends_late_and_repeated_events():
    world = World.make(5, 6000)
    logs = list(Rebuilder()(world.auctions))
    slots = np.concatenate([log.slots for log in logs])
    expected = 6000 * world.true_kpis(Placement(slots, slots * 0.0, slots * 0.0))["cy"]
    assert sum(log.labels.sum() for log in logs) == pytest.approx(expected, abs=3 * expected**0.5)
    sent = [s for s in MarketEvents(Market(), AuctionConfig(), T0).stream(3000) if s.kind == PAGES]
    times = [s.event["time"] for s in sent]
    assert times != sorted(times) and len(times) > len(set(times)) == 3000
