"""`whatif`, `tune` and `crosscheck`, as real processes."""

import json

import numpy as np
import pytest

from benchmarks.scored_market import ScoredMarket
from simulator.settings import Setting, grid
from tests.support.browser import MARKUP, rendered
from tests.support.site import Site
from tests.support.traffic import T0

SETTINGS = "[auction]\nreserve = 0.02\nmainline_reserve = 0.04\n"


def events(market, losers=True):
    campaigns, ads, slots = (
        market.campaigns.tolist(),
        market.ads.tolist(),
        market.served.slots.tolist(),
    )
    columns = {"bid": market.bids.bids, "floor": market.bids.floors, "price": market.served.prices}
    columns |= {
        "pctr": market.pctrs["champion"],
        "shadow_pctr": market.pctrs["noisy"],
        "clicked": market.labels,
    }
    rows = [
        dict(zip(columns, row, strict=True))
        for row in zip(*(c.tolist() for c in columns.values()), strict=True)
    ]
    for request, user in enumerate(
        np.concatenate([part.users for part in market.traffic]).tolist()
    ):
        own = sorted(range(10 * request, 10 * request + 10), key=slots.__getitem__)
        listed = [rows[k] | {"ad_id": f"{ads[k]:05}", "campaign": f"c{campaigns[k]}"} for k in own]
        yield {
            "request_id": request,
            "user_id": user,
            "time": T0 + 1000 * request,
            "context": {"site": MARKUP if user % 2 else "plain"},
            "ads": [
                ad | {"slot": slots[k]} for k, ad in zip(own, listed, strict=True) if slots[k] >= 0
            ],
            "candidates": [
                ad for k, ad in zip(own, listed, strict=True) if slots[k] < 0 and losers
            ],
        }


@pytest.fixture(scope="module")
def market():
    return ScoredMarket.make(0, 12_000)


@pytest.fixture(scope="module")
def logs(tmp_path_factory, market):
    with Site(tmp_path_factory.mktemp("logs")) as site:
        site.write("clickloop.toml", SETTINGS)
        site.write("all.jsonl", list(events(market)))
        site.write("winners.jsonl", list(events(market, losers=False)))
        yield site


def truth(market, *options, model="champion"):
    before, after = market.true_kpis(Setting()), market.true_kpis(grid(options)[0], model)
    return {kpi: after[kpi] / before[kpi] - 1 for kpi in before}


def values(result):
    return {kpi: delta["value"] for kpi, delta in result["delta"].items()}


def test_a_grid_of_settings_and_models_with_slices(logs, market):
    options = ["--set", "reserve=0.02,+100%", "--model", "logged,shadow", "--by", "site"]
    found = logs.json("whatif", "all.jsonl", *options)
    assert set(found["fidelity"].values()) == {0}
    assert found["baseline"] == pytest.approx(market.true_kpis(Setting()), rel=0.06)
    same, higher, shadow, _ = found["results"]
    assert (same["settings"], set(values(same).values())) == ({"reserve": 0.02}, {0})
    assert higher["settings"] == {"reserve": "+100%"}
    assert values(higher) == pytest.approx(truth(market, "reserve=0.04"), abs=0.01)
    assert (shadow["settings"]["model"], shadow["verdict"]) == ("shadow", "reject")
    assert values(shadow) == pytest.approx(truth(market, model="noisy"), abs=0.03)
    assert sum(part["requests"] for part in higher["slices"].values()) == 12_000
    page = rendered(logs.config.home / "whatif.html")
    assert "&lt;img" in page and "<img" not in page and "<script" not in page


def test_one_campaigns_bid_is_drawn_against_its_clicks_and_spend(logs):
    shown = logs.run(
        "whatif", "all.jsonl", "--set", "bid.c3=-50%,+0%,+50%", "--until", T0 + 4 * 10**6
    )
    assert "4,000 requests" in shown.stdout and "bid.c3=+50%" in shown.stdout
    page = rendered(logs.config.home / "whatif.html")
    assert "c3's clicks" in page and "c3's spend" in page and page.count("<polyline") == 7


def test_a_log_with_no_losers_answers_what_it_can_and_refuses_the_rest(logs, market):
    found = logs.json(
        "whatif", "winners.jsonl", "--set", "reserve=0.01,0.05", "--set", "floor=+0%,0.15"
    )
    assert found["fidelity"]["rerun_error"] == 0
    lower, _, higher, floored = found["results"]
    assert (lower["verdict"], lower["delta"]) == ("refused", {})
    assert "no losing candidates" in lower["reason"] and "lower reserve" in lower["reason"]
    assert values(higher) == pytest.approx(truth(market, "reserve=0.05"), abs=0.012)
    assert values(floored) == pytest.approx(truth(market, "reserve=0.05", "floor=0.15"), abs=0.012)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "resrve=1"], "did you mean reserve"),
        (["--set", "reserve=10%"], "a change such as +10%"),
        (["--set", "mainline_slots=1.5"], "whole number"),
        (["--model", "dstn/3"], "has no version 3"),
        (["--since", "tomorrow"], "is not a time"),
    ],
)
def test_a_mistake_is_named_before_any_log_is_read(logs, options, message):
    assert message in logs.run("whatif", "absent.jsonl", *options, code=1).stderr


def test_rejected_pages_count_against_fidelity_and_no_bids_leave_accuracy(logs):
    pages = [json.loads(line) for line in (logs.path / "all.jsonl").read_text().splitlines()[:3000]]
    bare = [{k: v for k, v in p.items() if k != "candidates"} for p in pages]
    bare = [p | {"ads": [ad | {"bid": None} for ad in p["ads"]]} for p in bare]
    logs.write("bare.jsonl", [p if n % 10 else p | {"time": "never"} for n, p in enumerate(bare)])
    found = logs.json("whatif", "bare.jsonl", "--model", "shadow")
    assert found["fidelity"]["rebuild_error"] == pytest.approx(0.1)
    (result,) = found["results"]
    assert (result["verdict"], result["log_loss"]["value"] > 0) == ("withheld", True)


def test_tune_finds_a_true_gain_within_the_limit_and_confirms_it_later(logs, market):
    found = logs.json("tune", "all.jsonl", "--at-least", "cy=-2%")
    assert (found["verdict"], found["goal"]) == ("promote", "most RPM with CY at least -2%")
    true = truth(market, *(f"{key}={value}" for key, value in found["settings"].items()))
    assert true["rpm"] > 0.03 and true["cy"] > -0.025
    assert values(found["confirmed"])["rpm"] == pytest.approx(true["rpm"], abs=0.02)
    assert "best, on later requests" in rendered(logs.config.home / "tune.html")


def test_crosscheck_weighs_a_randomised_log_for_an_auction_and_for_a_policy(folder):
    """One slot, filled at random from four ads."""
    random, rates = np.random.default_rng(0), [0.05, 0.1, 0.2, 0.4]
    chances, pages = [0.4, 0.3, 0.2, 0.1], []
    for n, shown in enumerate(random.choice(4, 12_000, p=chances).tolist()):
        ads = [{"ad_id": k, "bid": 1, "pctr": rate} for k, rate in enumerate(rates)]
        ad = ads.pop(shown) | {
            "propensity": chances[shown],
            "clicked": random.random() < rates[shown],
        }
        pages.append({"request_id": n, "time": T0 + n, "ads": [ad], "candidates": ads})
    folder.write("log.jsonl", "".join(json.dumps(page) + "\n" for page in pages))
    folder.set(auction__mainline_slots=1, auction__sidebar_slots=0)
    for options, expected in (
        ([], {"cy": 0.4, "rpm": 200}),
        (["--policy", "uniform"], {"cy": 0.1875}),
    ):
        found = folder.json("crosscheck", "log.jsonl", *options)["kpis"]
        for kpi, value in expected.items():
            assert [own["value"] for own in found[kpi].values()] == pytest.approx(
                [value] * 4, rel=0.1
            )
