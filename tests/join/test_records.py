"""What the join does with bad records, unwanted users and changed features."""

import random
from functools import partial

import msgpack
import pytest

from clickloop import ClickloopError
from clickloop.config import FeaturesConfig
from clickloop.events import CLICKS, FORGET_MARKER, PAGES
from stream.placement import Placement
from tests.support.bench import Bench
from tests.support.traffic import T0, click, page

GOOD = page("1", "u", 0, "a")
FEATURES = FeaturesConfig({"price": "number"}, {"tags": "set"})
NESTED = msgpack.packb(GOOD | {"context": {"price": None}})[:-1] + b"\x91" * 100_000 + b"\0"


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b"", "empty"),
        (b"\xc1\xff", "MessagePack"),
        (b'{"request_id": "1"}', "kafka.format"),
        (msgpack.packb([1]), "Expected `object`"),
        (GOOD | {"request_id": ""}, "request_id"),
        (GOOD | {"request_id": 1.5}, "request_id"),
        ({"request_id": "1"}, "time"),
        (GOOD | {"time": T0 // 1000}, "not seconds"),
        (GOOD | {"time": T0 * 1000}, "future"),
        (GOOD | {"time": "yesterday"}, "ISO 8601"),
        (GOOD | {"time": None}, "ISO 8601"),
        (GOOD | {"ads": "a"}, "ads"),
        (GOOD | {"ads": [{}]}, "ad_id"),
        (GOOD | {"ads": [{"ad_id": "a", "bid": -1}]}, "ads[0].bid"),
        (GOOD | {"ads": [{"ad_id": "a", "features": 3}]}, "features"),
        (GOOD | {"ads": [{"ad_id": "a", "features": {"tags": {}}}]}, "ad.tags"),
        (GOOD | {"ads": [{"ad_id": n} for n in range(1001)]}, "1000"),
        (GOOD | {"context": {"price": "cheap"}}, "context.price"),
        (GOOD | {"padding": "x" * 10**6}, "limit"),
        (NESTED, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_kept_with_its_reason_and_the_rest_go_on(record, reason):
    bench = Bench(features=FEATURES)
    bench.send(PAGES, record, page("2", "u", 0, "a"))
    bench.end(T0)
    (reject,) = bench.rejects
    assert reason in reject.reason
    assert reject.origin == "topic[0]@0"
    assert reject.data == (record if isinstance(record, bytes) else msgpack.packb(record))
    assert [example["request_id"] for example in bench.examples] == ["2"]


def test_no_damage_to_a_record_stops_the_join():
    draw, bench = random.Random(0), Bench(features=FEATURES)
    ads = [{"ad_id": 1, "features": {"tags": ["é", 2]}, "bid": 1.0, "slot": 3}]
    whole = msgpack.packb(GOOD | {"ads": ads, "ad_id": 1, "context": {"price": 1.5}})
    for _ in range(10_000):
        data = bytearray(whole)
        for _ in range(draw.randint(1, 3)):
            data[draw.randrange(len(data))] = draw.randrange(256)
        bench.send(draw.randrange(2), bytes(data))
    bench.end(bench.now * 2)
    outcomes = ("pages", "clicks", "repeated_pages", "repeated_clicks", "rejects")
    assert sum(bench.counts.get(name, 0) for name in outcomes) == 10_000


def test_excluded_users_leave_no_trace():
    bench = Bench(exclude=("bot", 7))
    bench.send(PAGES, page("1", "bot", 0, "a"), page("2", "7", 0, "a"), page("3", "u", 0, "a"))
    bench.send(CLICKS, click("1", "bot", 1, "a"))
    bench.end(T0 + 1)
    assert [example["user_id"] for example in bench.examples] == ["u"]
    assert (bench.counts["excluded"], bench.rejects, list(bench.histories)) == (3, [], [b"u"])


def test_a_forgotten_user_stays_forgotten_after_a_restart():
    bench = Bench(now=T0)
    bench.send(PAGES, page("1", "u", 0, "a"), page("2", "v", 0, "b"))
    bench.wait(20_000)
    bench.send(PAGES, FORGET_MARKER + b"u")
    bench.commit()
    assert list(bench.histories) == [b"v"]
    bench.restart()
    bench.send(PAGES, page("3", "u", 30_000), page("4", "v", 30_000))
    bench.end(T0 + 30_000)
    got = [(example["request_id"], example["unclicked"]) for example in bench.examples]
    assert got == [("2", []), ("3", []), ("4", ["b"])]


def test_changing_the_features_keeps_histories_and_open_pages():
    bench = Bench(now=T0, features=FeaturesConfig({"old": "category"}))
    bench.send(PAGES, page("1", "u", 0, "a"))
    bench.wait(20_000)
    bench.features = FEATURES
    bench.restart()
    bench.send(CLICKS, click("1", "u", 25_000, "a"))
    bench.send(PAGES, page("2", "u", 30_000, "b"))
    bench.end(T0 + 30_000)
    first, second = bench.pages
    assert (first.labels, second.clicked_ids) == (b"\1", ["a"])
    assert "context.old" in first.fields and "ad.tags" in second.fields


def test_idle_users_expire_as_new_ones_come():
    bench = Bench(window=1000, grace=0, history_age=10_000)
    for second in range(100):
        time = second * 1000
        bench.send(PAGES, *(page(n, f"{n}-{second}", time, "a") for n in range(100)))
        bench.send(PAGES, page("regular", "regular", time, "a"))
        bench.send(CLICKS, click("regular", "regular", time, "a"))
        bench.commit()
    assert 1000 < len(bench.histories) < 2500
    assert bench.examples[-1]["clicked"] == ["a"] * 5


def test_no_depth_of_nesting_stops_the_join():
    bench, depths = Bench(features=FEATURES), range(2, 1200)
    for event in (
        GOOD | {"ads": [{"ad_id": "a", "features": {"tags": "HERE"}}]},
        GOOD | {"time": "HERE"},
    ):
        whole = msgpack.packb(event)
        bench.send(PAGES, *(whole.replace(b"\xa4HERE", b"\x91" * n + b"\0") for n in depths))
    bench.commit()
    assert len(bench.rejects) == 2 * len(depths)


def test_clicks_with_no_user_for_pages_with_one_stop_the_worker():
    bench, watch = Bench(), partial(Placement(("pages", "clicks"), 1).watch, 0)
    pages = [msgpack.packb(page(n, f"u{n}", n, "a")) for n in range(40)]
    clicks = [msgpack.packb(click(n, None, n, "a")) for n in range(40)]
    bench.partition.add(PAGES, pages, str, watch)
    with pytest.raises(ClickloopError, match="user_id on each click"):
        bench.partition.add(CLICKS, clicks, str, watch)
