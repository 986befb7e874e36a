"""The adapter without Kafka, on a simulated clock."""

import json
import random

import msgpack
import pytest

from clickloop.events import CLICKS, PAGES
from stream.adapter import lanes
from stream.adapter.lanes import Lane
from stream.adapter.mapping import Record
from stream.adapter.reshaper import Reshaper
from tests.adapter.foreign import SETTINGS, check_events, records, traffic
from tests.support.traffic import MINUTE, T0, click, page

DAY = 1440 * MINUTE


class Rig:
    """Stands where the driver does, with lists for partitions."""

    def __init__(self, folder, counts, settings=SETTINGS, now=T0 + 30 * DAY):
        folder.write("clickloop.toml", settings.replace("{prefix}", "their"))
        self.config, self.now = folder.config, now
        self.logs = {(kind, p): [] for kind, count in enumerate(counts) for p in range(count)}
        self.stored, self.events, self.rejects, self.markers = {}, [], [], []
        self.restart()

    def restart(self):
        present = [Lane(kind, "id", number) for kind, number in self.logs]
        self.reshaper = Reshaper(self.config, dict(self.stored), present)
        self.lanes = self.reshaper.clock.lanes

    def write(self, kind, partition, value):
        log = self.logs[kind, partition]
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        log.append(Record(len(log), T0 + len(log), data))

    def step(self, draw=None, most=10**9):
        """A quarter of a second, in which some or all of the lanes that are not paused are read."""
        self.now += 250
        slowest = min(lane.time for lane in self.lanes)
        for lane in draw.sample(self.lanes, len(self.lanes) // 2 + 1) if draw else self.lanes:
            batch = self.logs[lane.kind, lane.partition][lane.position : lane.position + most]
            if batch and not self.reshaper.clock.too_far_ahead(lane, slowest, False):
                self.reshaper.add(lane, batch, self.now)
                self.reshaper.advance(self.now)
        self.reshaper.probe(self.now, [len(log) for log in self.logs.values()])

    def commit(self):
        if checkpoint := self.reshaper.checkpoint():
            self.events += [(kind, msgpack.unpackb(data)) for kind, _, data in checkpoint.events]
            self.rejects += checkpoint.rejects
            self.markers += [checkpoint.end_of_feed] * bool(checkpoint.end_of_feed)
            self.stored = {k: v for k, v in (self.stored | dict(checkpoint.state)).items() if v}

    def run(self, seconds, most=10**9):
        for _ in range(4 * seconds):
            self.step(most=most)
            self.commit()

    def drain(self):
        self.step()
        while not self.reshaper.finish(self.now):
            self.step()
        self.commit()

    def sent(self, kind):
        return [event for its_kind, event in self.events if its_kind == kind]

    def check(self, pages, clicks, ordered=True):
        assert self.rejects == []
        check_events(self.sent(PAGES), self.sent(CLICKS), pages, clicks)
        times = [event["time"] for _, event in self.events]
        assert not ordered or times == sorted(times)


def ad(request, time, creative="a", user="u"):
    return {"serp": request, "visitor": {"id": user}, "at": T0 + time, "creative": creative}


def tap(request, time, creative="a"):
    return {"serp": request, "tapped": T0 + time, "creative": creative}


@pytest.mark.parametrize("seed", range(12))
def test_crashes_and_uneven_reading_change_nothing(folder, seed):
    draw = random.Random(seed)
    counts, (pages, clicks) = (draw.randint(1, 6), draw.randint(1, 9)), traffic(seed, 250, 5000)
    rig, rows = Rig(folder, counts), records(pages, clicks, counts, seed)
    pace = draw.choice([25, 10**9])  # written while it runs, or before
    while rows or not rig.reshaper.finish(rig.now):
        for _, kind, partition, data in rows[:pace]:
            rig.write(kind, partition, data)
        del rows[:pace]
        rig.step(draw, draw.choice([1, 5, 50]))
        if draw.random() < 0.4:
            rig.commit()
        if draw.random() < 0.05:
            rig.restart()
    rig.commit()
    rig.check(pages, clicks)
    assert rig.markers == [max(rig.reshaper.clock.latest(kind) for kind in (PAGES, CLICKS))]


def test_live_traffic_leaves_within_seconds_though_partitions_are_sparse_or_empty(folder):
    pages, clicks = traffic(1, 200)
    rows = records(pages, clicks, (25, 2))
    rig = Rig(folder, (30, 3), now=rows[0][0])
    while rows:
        while rows and rows[0][0] <= rig.now:
            rig.write(*rows.pop(0)[1:])
        rig.step()
        rig.commit()
        assert len(rig.sent(PAGES)) >= sum(each["time"] < rig.now - 40_000 for each in pages)
    rig.run(20)
    rig.check(pages, clicks)


def test_a_long_backlog_takes_bounded_memory_and_leaves_bounded_state(folder, monkeypatch):
    monkeypatch.setattr(lanes, "READ_AHEAD", 100_000)
    pages, clicks = traffic(2, 4000, gap=6000)  # about 100 pages in a window
    rig = Rig(folder, (3, 3))
    for _, kind, partition, data in records(pages, clicks, (2, 3)):
        rig.write(kind, partition, data)
    while not rig.reshaper.finish(rig.now):
        rig.step(most=40)
        rig.commit()
        gatherer = rig.reshaper.gatherer
        assert len(gatherer.queue) < 400 and len(gatherer.pages) < 400
        assert sum(map(len, rig.stored.values())) < 150_000
    rig.commit()
    rig.check(pages, clicks)


def test_clicks_that_come_long_after_their_pages_still_find_their_users(folder, monkeypatch):
    monkeypatch.setattr(lanes, "SILENCE", 1000)
    monkeypatch.setattr(lanes, "READ_AHEAD", 100_000)
    pages, clicks = traffic(3, 1500, gap=6000)
    rig, rows = Rig(folder, (2, 3)), records(pages, clicks, (2, 3))
    for wanted in (PAGES, CLICKS):
        for _, kind, partition, data in rows:
            if kind == wanted:
                rig.write(kind, partition, data)
        rig.run(30, most=50)
        if wanted == PAGES:
            assert rig.reshaper.clock.holding(CLICKS, rig.now)
            assert len(rig.sent(PAGES)) + len(rig.reshaper.gatherer.queue) < 700
            rig.restart()
    rig.drain()
    rig.check(pages, clicks, ordered=False)


def test_pages_go_on_once_a_click_outage_has_lasted_too_long(folder, monkeypatch):
    monkeypatch.setattr(lanes, "SILENCE", 50)
    folder.set(join__outage="20s")
    rig = Rig(folder, (1, 1))
    for number in range(100):
        rig.write(PAGES, 0, ad(number, number * MINUTE))
    rig.run(15)
    assert rig.events == []
    rig.run(10)
    assert len(rig.events) == 100 and len(rig.reshaper.gatherer.pages) < 20


def test_wrong_clocks_neither_split_pages_nor_lose_clicks(folder):
    pages, clicks = traffic(4, 300)
    wrong = [page(f"w{n}", "w", (-1) ** n * DAY, 1, 2, 3) for n in range(10)]
    rig, strays = Rig(folder, (1, 1)), iter(wrong)
    for number, (_, *row) in enumerate(records(pages, clicks, (1, 1))):
        rig.write(*row)
        if number % 50 == 49 and (stray := next(strays, None)):
            for each in stray["ads"]:
                rig.write(PAGES, 0, ad(stray["request_id"], stray["time"] - T0, each["ad_id"], "w"))
    rig.run(10, most=20)
    rig.drain()
    rig.check(pages + wrong, clicks, ordered=False)


def test_what_fits_no_page_is_rejected_with_its_origin(folder):
    rig = Rig(folder, (1, 1))
    for row in (ad("1", 0), ad("2", 0, user="v"), ad("2", 0, user="w")):
        rig.write(PAGES, 0, row)
    for number in range(1001):
        rig.write(PAGES, 0, ad("huge", 0, number))
    rig.run(20)
    for row in (ad("1", 30_000), ad("1", 30_000, "late")):
        rig.write(PAGES, 0, row)
    for row in (tap("1", 5), tap("2", 5), tap("none", 5)):
        rig.write(CLICKS, 0, row)
    rig.drain()
    reasons = {reject.origin: reject.reason for reject in rig.rejects}
    assert "raise adapter.gather" in reasons.pop("their-shown[0]@1005")
    assert "two users" in reasons.pop("their-taps[0]@1")
    assert "no page" in reasons.pop("their-taps[0]@2")
    assert len(reasons) == 1001 and all("1000" in reason for reason in reasons.values())
    assert len(rig.sent(PAGES)) == 3 and rig.sent(CLICKS) == [click("1", "u", 5, "a")]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"", "empty"),
        (b"[1]", "not one map"),
        (b'{"serp": ', "not one map"),
        (b"\0\0\0\0\7\x06abc", "Avro"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (msgpack.packb({3: 4}), "not one map"),
        (ad(None, 0), "no serp"),
        (ad("1", 0) | {"at": "03/11/2023 10:00"}, "time_format"),
        (ad("1", 100_000 * DAY), "future"),
        (ad("1", 0) | {"bid": -1}, "bid"),
        (ad("1", 0, None), "no creative"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_rejected_whole_and_the_next_is_used(folder, value, reason):
    rig = Rig(folder, (1, 1))
    rig.write(PAGES, 0, value)
    rig.write(PAGES, 0, b"\0\0\0\0\7" + json.dumps(ad("2", 0)).encode())
    rig.drain()
    (reject,) = rig.rejects
    assert reason in reject.reason and reject.data == rig.logs[PAGES, 0][0].value
    assert [each["request_id"] for each in rig.sent(PAGES)] == ["2"]


def test_every_mangled_record_is_dealt_with(folder):
    draw, rig = random.Random(0), Rig(folder, (1, 1))
    odd = [None, True, -1, 2**63, 1e300, float("nan"), "", "x" * 2000, b"\xff", [], [[1]], {1: 2}]
    keys = [*ad("", 0), "tapped", "position", "bid", "clicked", "ads", "context", "features"]
    for number in range(3000):
        kind = draw.randrange(2)
        row = (ad, tap)[kind](number // 3, number) | {draw.choice(keys): draw.choice(odd)}
        data = bytearray(msgpack.packb(row))
        if draw.random() < 0.3:
            data[draw.randrange(len(data))] = draw.randrange(256)
        rig.write(kind, 0, bytes(data))
    rig.run(1)
    rig.restart()
    rig.drain()
    assert 0 < len(rig.rejects) == len({reject.origin for reject in rig.rejects}) < 3000
    assert rig.sent(CLICKS) and not any(key.startswith(b"held") for key in rig.stored)


def test_labels_in_the_records_become_clicks_and_kafka_supplies_a_missing_time(folder):
    rig = Rig(folder, (1,), '[adapter]\nimpressions = "x"\n[source]\ntime = ""\nclicked = "won"')
    for name, label in (("a", 0), ("b", 1)):
        rig.write(PAGES, 0, {"request_id": 2**70, "user_id": "u", "ad_id": name, "won": label})
    rig.drain()
    rig.check([page(str(2**70), "u", 0, "a", "b")], [click(str(2**70), "u", 0, "b")])


def test_one_topic_may_hold_both_kinds_and_a_click_may_leave_its_ad_to_its_page(folder):
    rig = Rig(folder, (2,), '[adapter]\nimpressions = "x"\n[source]\nevent = "type"')
    pages = [page("1", "u", 0, "a"), page("2", "v", 5, "a", "b")]
    for each in pages:
        rig.write(PAGES, 0, each | {"type": "impression"})
        rig.write(PAGES, 1, {"type": "click", "request_id": each["request_id"], "time": T0 + 9})
    rig.drain()
    assert "names no ad, and its page has 2" in rig.rejects.pop().reason
    rig.check(pages, [click("1", "u", 9, "a")])


def test_a_topic_that_is_left_out_and_named_again_is_not_read_twice(folder):
    rig = Rig(folder, (1, 1))
    rig.write(PAGES, 0, ad("1", 0))
    rig.write(CLICKS, 0, tap("1", 5))
    rig.drain()
    for logs in ({(PAGES, 0): rig.logs[PAGES, 0]}, rig.logs):
        rig.logs = logs
        rig.restart()
        rig.drain()
    rig.check([page("1", "u", 0, "a")], [click("1", "u", 5, "a")])


def test_a_drain_closes_no_page_that_may_yet_be_clicked(folder):
    rig = Rig(folder, (1, 1), '[adapter]\nimpressions = "x"\nclicks = "y"', now=T0)
    rig.write(PAGES, 0, event := page("1", "u", 0, "a", trace=7))
    rig.drain()
    rig.restart()
    rig.write(CLICKS, 0, click("1", None, 9000, "a"))
    rig.drain()
    assert rig.events == [(PAGES, event), (CLICKS, click("1", "u", 9000, "a"))]
    assert max(rig.markers) < T0
