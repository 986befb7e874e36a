"""Scoring and ranking in Python, with no server."""

import asyncio
import gc
import json
import random
import time
import weakref
from collections import Counter
from dataclasses import replace
from functools import partial

import msgpack
import msgspec
import numpy as np
import pytest
import safetensors.torch

from clickloop.errors import BadRecord
from clickloop.events import PAGES
from clickloop.verdict import Evidence, Verdict
from serving import roster
from serving.messages import RankRequest
from serving.ranker import NoModel, Ranker, in_canary
from serving.turnstile import Turnstile
from simulator.auction_log import Rebuilder
from simulator.logbook import Logbook
from stream.files.file_join import FileJoin
from stream.files.logs import Event
from trainer.orders import Rewind


def logbook(config, ranker, requests, judged_by=None):
    ranked = [ranker.rank(request) for request in requests]
    events = sorted(Event(page.time, PAGES, "", data) for page, data in ranked)
    auctions = list(FileJoin(config, pytest.fail).run(events))
    return Logbook(judged_by or config.auction, Rebuilder()(auctions))


@pytest.mark.parametrize("seed", range(8))
def test_the_log_gives_its_pages_and_prices_again_under_any_settings(folder, stock, requests, seed):
    draw = random.Random(seed)
    stock(folder, draw.choice(["dstn/3", "memonet/3"]))
    folder.set(kafka__format="json", serve__reserve_factors=draw.choice(["1", "0,1,2.5"]))
    folder.set(auction__passes=draw.randint(1, 5), auction__squash=draw.choice([0.5, 1, 1.3]))
    folder.set(
        auction__mainline_slots=draw.randint(0, 3), auction__sidebar_slots=draw.randint(1, 3)
    )
    for request in requests:
        request["candidates"] = draw.sample(request["candidates"], draw.randint(0, 10))
        for ad in request["candidates"]:
            ad |= {"floor": draw.random() / 2, "budget": 9, "spent": 9 * (ad["campaign"] == "c3")}
    config = folder.config
    book = logbook(config, Ranker(config), requests, replace(config.auction, reserve=5))
    assert (book.requests, book.unreadable, book.rerun_error) == (200, 0, 0)
    assert book.shown > 50 and "c3" not in {book.names[key] for key in book.campaigns}


def test_propensities_are_the_shares_of_draws_that_give_the_same_slot(folder, stock, requests):
    stock(folder)
    folder.set(serve__reserve_factors="0.5,1,2,2")
    ranker, unsure = Ranker(folder.config), 0
    for request in requests[:8]:
        pages = [msgpack.unpackb(ranker.rank(request)[1]) for _ in range(400)]
        reserves = Counter(page["served/1"]["auction"]["reserve"] for page in pages)
        assert reserves.keys() == {0.01, 0.02, 0.04} and 150 < reserves[0.04] < 250
        shown = Counter((a["ad_id"], a["slot"], a["propensity"]) for p in pages for a in p["ads"])
        for (*_, propensity), count in shown.items():
            assert count / 400 == pytest.approx(propensity, abs=0.13)
            unsure += propensity < 1
    assert unsure


def test_a_score_beneath_the_winner_is_the_second_pass(folder, stock, requests):
    stock(folder)
    ranker, request = Ranker(folder.config), requests[0] | {"time": 10**12}
    top, second, *_ = ranker.rank(request)[0].ads
    above = [ad for ad in request["candidates"] if ad["ad_id"] == top.ad_id]
    alone, beneath = (
        {ad.ad_id: ad.pctr for ad in ranker.score(request | {"above": own}).candidates}
        for own in ([], above)
    )
    assert list(alone) == [ad["ad_id"] for ad in request["candidates"]]
    assert (top.pctr, second.pctr) == (alone[top.ad_id], beneath[second.ad_id])
    assert second.pctr != alone[second.ad_id]


@pytest.mark.parametrize("champion", ["dstn/3", "memonet/3"])
def test_requests_that_share_a_turn_get_what_each_would_alone(folder, stock, requests, champion):
    stock(folder, champion)
    ranker = Ranker(folder.config)
    asked = [
        r | {"time": 10**12, "candidates": r["candidates"][: n % 11]}
        for n, r in enumerate(requests[:60])
    ]
    asked[7]["context"] = {"device": []}

    async def together():
        turnstile = Turnstile(10)
        read = (msgspec.json.decode(json.dumps(request), type=RankRequest) for request in asked)
        turns = [turnstile.enter(partial(ranker.begin_rank, request, "json")) for request in read]
        return await asyncio.gather(*turns, return_exceptions=True)

    answers = asyncio.run(together())
    assert isinstance(answers.pop(7), BadRecord)
    for request, (page, _) in zip(asked[:7] + asked[8:], answers, strict=True):
        alone = ranker.rank(request)[0].ads
        assert [ad.ad_id for ad in page.ads] == [ad.ad_id for ad in alone]
        assert [ad.price for ad in page.ads] == pytest.approx([ad.price for ad in alone], rel=1e-4)


def test_a_model_that_is_not_fused_ranks_too(folder, market_logs, requests):
    folder.for_market()
    folder.set(train__models="dstn_self", kafka__format="json", train__publish_examples=10**6)
    folder.run("train", *market_logs)
    book = logbook(folder.config, Ranker(folder.config), requests)
    assert (book.shown, book.rerun_error, len(next(iter(book.sheets)).log.pctrs)) == (800, 0, 2)


def test_before_a_champion_your_own_scores_rank_or_else_the_newest_version(folder, stock, requests):
    own = requests[0] | {"candidates": [ad | {"pctr": 0.1} for ad in requests[0]["candidates"]]}
    ranker = Ranker(folder.config)
    with pytest.raises(NoModel, match="clickloop train"):
        ranker.rank(requests[0])
    assert ranker.rank(own)[0].ads[0].pctr == 0.1
    registry = stock(folder, None)
    registry.record(4, [Verdict(1, "dstn/4", "", "reject", "", 0, Evidence())])
    ranker = Ranker(folder.config)
    assert (ranker.rank(own)[0].model, ranker.rank(requests[0])[0].model) == (None, "memonet/4")
    registry.order("dstn/2", pinned=False)
    ranker.swapper.refresh()
    page, logged = ranker.rank(own)
    assert page.model == "dstn/2" and msgpack.unpackb(logged)["ads"][0]["shadow_pctr"] == 0.1


def test_counters_are_the_newest_version_s_unless_it_was_rolled_back(folder, stock):
    registry = stock(folder, "dstn/1")
    swapper = roster.Swapper(folder.config)
    swapper.refresh()
    assert (swapper.roster.champion.version, swapper.roster.counters_of.version) == (1, 4)
    registry.order("dstn/2", True, Rewind(2))
    swapper.refresh()
    assert (swapper.roster.champion.version, swapper.roster.counters_of.version) == (2, 2)


@pytest.mark.parametrize(
    "damage", ["cut", "gone", "manifest", "pointer", "not finite", "no table", "bad row"]
)
def test_a_damaged_version_is_refused_until_it_is_mended(folder, stock, monkeypatch, damage):
    registry = stock(folder, "dstn/1")
    monkeypatch.setattr(roster, "_RETRY", 0)
    swapper = roster.Swapper(folder.config)
    swapper.refresh()
    registry.order("dstn/2", pinned=False)
    root = registry.folder.local
    paths = [root / "versions/000002/dstn.safetensors", root / "manifests/000002.json"]
    sound = {path: path.read_bytes() for path in [*paths, root / "champion.json"]}
    if damage in ("not finite", "no table", "bad row"):  # under a sound checksum
        tensors, manifest = safetensors.torch.load(sound[paths[0]]), registry.manifest(2)
        if damage == "no table":
            del tensors["rows/embeddings"]
        elif damage == "bad row":
            tensors["rows/embeddings"][7] = 10**9
        else:
            tensors["values/embeddings"][7, 0] = np.nan
        paths[1].unlink()
        registry.publish(manifest, {"dstn.safetensors": [safetensors.torch.save(tensors)]})
    elif damage == "gone":
        paths[0].unlink()
    else:
        path = list(sound)[["cut", "manifest", "pointer"].index(damage)]
        path.write_bytes(sound[path][:-20])
    swapper.refresh()
    assert swapper.roster.champion.name == "dstn/1" and swapper.roster.fault
    if damage != "pointer":  # a server that starts now falls back on the champion before
        assert Ranker(folder.config).swapper.roster.champion.name == "dstn/1"
    for path, data in sound.items():
        path.write_bytes(data)
    swapper.refresh()
    assert (swapper.roster.champion.name, swapper.roster.fault) == ("dstn/2", "")


def test_a_hundred_swaps_leave_no_old_model_behind(folder, stock, requests):
    registry, ranker, seen = stock(folder), Ranker(folder.config), weakref.WeakSet()
    gc.disable()  # the server seldom collects
    try:
        for number in range(100):
            registry.order(name := f"{('dstn', 'memonet')[number % 2]}/{1 + number % 3}", False)
            ranker.swapper.refresh()
            assert ranker.rank(requests[number])[0].model == name
            seen.add(ranker.swapper.roster.champion.model.embeddings)
            assert len(seen) == 1
    finally:
        gc.enable()


def test_a_newer_format_or_a_lost_registry_leaves_the_champion_serving(folder, stock):
    registry = stock(folder)
    path = registry.folder.local / "manifests/000004.json"
    path.write_text(path.read_text().replace('"format": 3', '"format": 99'))
    swapper = Ranker(folder.config).swapper
    assert (swapper.roster.champion.name, swapper.roster.counters_of.version) == ("dstn/3", 3)
    registry.folder.local.rename(folder.path / "elsewhere")
    swapper.refresh()
    assert swapper.roster.champion.name == "dstn/3" and "lost its champion" in swapper.roster.fault


def test_what_json_cannot_hold_is_scored_as_it_will_be_logged(folder, stock, requests):
    stock(folder)
    folder.set(kafka__format="json")
    ranker, request = Ranker(folder.config), requests[0] | {"time": 10**12, "request_id": 1}
    pages = []
    for price in (np.inf, None):
        request["candidates"] = [{"ad_id": "a", "bid": 9, "features": {"price": price}}]
        pages.append(ranker.rank(request, "msgpack"))
    assert pages[0] == pages[1]


def test_the_canary_is_a_stable_share_of_users_and_ends_by_itself(folder, stock, requests):
    users = [f"u{n}" for n in range(20_000)]
    few, more = ({user for user in users if in_canary(user, share)} for share in (0.05, 0.2))
    assert few < more and 900 < len(few) < 1100 and 3800 < len(more) < 4200
    registry = stock(folder)
    folder.set(serve__canary=0.2)
    pointer = registry.pointer()
    pointer.canary, pointer.canary_until = "memonet/4", int(time.time() * 1000) + 60_000
    registry.point(pointer)
    ranker = Ranker(folder.config)
    for request in requests:
        expected = "memonet/4" if request["user_id"] in more else "dstn/3"
        assert ranker.rank(request)[0].model == ranker.score(request).model == expected
    ranker.swapper.roster = ranker.swapper.roster._replace(canary_until=1)
    assert {ranker.rank(request)[0].model for request in requests} == {"dstn/3"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"candidates": [{"ad_id": "a"}]}, r"`bid` - at `\$.candidates\[0\]`"),
        ({"candidates": [{"ad_id": "a", "bid": -1}]}, r"candidates\[0\].bid"),
        ({"candidates": [{"ad_id": 7, "bid": 1}, {"ad_id": "7", "bid": 1}]}, "'7' is listed twice"),
        ({"candidates": [{"ad_id": 7, "bid": 1, "features": {"price": "x"}}]}, "ad '7'.*ad.price"),
        ({"candidates": [{"ad_id": 7, "bid": 1, "features": [1]}]}, "features of ad '7'"),
        (
            {"candidates": [{"ad_id": n, "bid": 1} for n in range(2001)]},
            r"2000 - at `\$.candidates",
        ),
        ({"context": {"device": ["ios"]}}, "context.device"),
        ({"context": {"big": 10**30}}, "context or features hold a number"),
        ({"time": 1_700_000_000}, "time 1700000000 is before 1973"),
        ({"user_id": 10**1100}, "user_id is over 1,024"),
        ({"user_id": 1.5}, r"\$.user_id"),
    ],
)
def test_a_bad_request_names_its_field(folder, stock, requests, change, named):
    stock(folder)
    with pytest.raises(BadRecord, match=named):
        Ranker(folder.config).rank(requests[0] | change)


def test_nothing_is_logged_that_the_join_would_reject(folder, requests):
    """Even with no model to hash the features."""
    folder.for_market()
    ad = {"ad_id": "a", "bid": 1, "pctr": 0.1, "features": {"price": "dear"}}
    with pytest.raises(BadRecord, match=r"ad\.price"):
        Ranker(folder.config).rank({"candidates": [ad]})
