"""Event time under quiet topics, outages and wrong clocks."""

import pytest

from clickloop.events import CLICKS, PAGES
from tests.support.bench import Bench
from tests.support.reference import reference_join
from tests.support.traffic import MINUTE, T0, click, page

WINDOW = 10 * MINUTE


def steady(seconds, start=0):
    """A page a second, and a click on every fifth."""
    times = range(start * 1000, (start + seconds) * 1000, 1000)
    pages = [page(f"r{time}", f"u{time % 7000}", time, "a") for time in times]
    return pages, [click(p["request_id"], p["user_id"], p["time"] - T0, "a") for p in pages[::5]]


def live(bench, pages, clicks):
    """Sends each event when the wall clock reaches its time."""
    by_time = {event["time"]: event for event in clicks}
    for event in pages:
        bench.send(PAGES, event)
        if event["time"] in by_time:
            bench.send(CLICKS, by_time[event["time"]])
        bench.wait(1000)


def test_with_no_more_traffic_a_page_leaves_after_its_window_on_the_wall_clock():
    bench = Bench(now=T0)
    bench.send(PAGES, page("1", "u", 0, "a"))
    bench.wait(WINDOW)
    assert not bench.examples
    bench.wait(20_000)
    assert [example["ads"] for example in bench.examples] == [[{"ad_id": "a", "clicked": 0}]]


def test_with_no_traffic_at_all_nothing_is_written():
    bench = Bench(now=T0)
    bench.wait(10_000)
    bench.now += 1000
    bench.partition.clock.tick(bench.now, (True, True))
    assert bench.partition.checkpoint() is None


def test_a_lone_click_reaches_the_history_within_ten_seconds():
    bench = Bench(now=T0)
    bench.send(PAGES, page("1", "u", 0, "a"))
    bench.wait(30_000, step=500)
    bench.send(CLICKS, click("1", "u", 30_000, "a"))
    bench.wait(9000, step=500)
    assert bench.counts["clicks"] == 1


def test_a_backfill_into_an_idle_worker_keeps_its_clicks():
    bench = Bench()
    bench.wait(3600_000, step=10_000)
    pages, clicks = steady(3000)
    bench.send(PAGES, *pages)
    bench.wait(5000)
    bench.send(CLICKS, *clicks)
    bench.wait(WINDOW + 20_000)
    assert bench.examples == reference_join(pages, clicks, WINDOW)


def test_clicks_that_stop_for_40_minutes_and_then_arrive_leave_no_false_negative():
    bench, (pages, clicks) = Bench(now=T0), steady(3600)
    live(bench, pages[:900], clicks[:180])
    live(bench, pages[900:2000], [])
    bench.restart()
    live(bench, pages[2000:3300], [])
    assert bench.partition.clock.state.silent_since[CLICKS]
    bench.send(CLICKS, *clicks[180:660])
    live(bench, pages[3300:], clicks[660:])
    bench.wait(WINDOW + 20_000)
    truth = reference_join(pages, clicks, WINDOW)
    assert [example["ads"] for example in bench.examples] == [example["ads"] for example in truth]


def test_pages_whose_clicks_never_come_are_left_unlabelled():
    for outage in (5 * MINUTE, 120 * MINUTE):  # given up on, and resumed past a gap
        bench, (pages, clicks) = Bench(now=T0, outage=outage), steady(3600)
        live(bench, pages, clicks[:180] + clicks[540:])
        bench.wait(WINDOW + 20_000)
        truth = reference_join(pages, clicks, WINDOW)
        pairs = list(zip(bench.examples, truth, strict=True))
        assert all(got["ads"][0]["clicked"] in (None, t["ads"][0]["clicked"]) for got, t in pairs)
        assert all(page.labelled for page in bench.pages[:290] + bench.pages[2710:])


def test_pages_that_stop_for_40_minutes_and_then_arrive_keep_their_clicks():
    bench, (pages, clicks) = Bench(now=T0), steady(3300)
    live(bench, pages[:900], clicks[:180])
    for event in clicks[180:]:
        bench.send(CLICKS, event)
        bench.wait(5000)
    bench.send(PAGES, *pages[900:])
    bench.wait(WINDOW + 20_000)
    assert bench.examples == reference_join(pages, clicks, WINDOW)


def test_one_wrong_clock_closes_no_other_window():
    bench = Bench()
    bench.send(PAGES, page("1", "u", 0, "a"), page("2", "u", 1000, "a"))
    bench.send(PAGES, page("wrong", "v", 100 * WINDOW, "a"))
    bench.wait(20_000)
    bench.send(CLICKS, click("1", "u", 20_000, "a"))
    bench.wait(WINDOW)
    assert bench.examples[0]["ads"] == [{"ad_id": "a", "clicked": 1}]


def test_beyond_grace_open_windows_still_count_and_closed_ones_are_rejected():
    bench, (pages, clicks) = Bench(now=T0), steady(1000)
    live(bench, pages, clicks)
    bench.send(PAGES, page("late", "u0", 700_000, "z"), page("too late", "u0", 0, "z"))
    bench.send(CLICKS, click("late", "u0", 700_001, "z"))
    bench.wait(WINDOW + 20_000)
    late = [example for example in bench.examples if "late" in example["request_id"]]
    assert [(e["ads"][0]["clicked"], e["clicked"] + e["unclicked"]) for e in late] == [(1, [])]
    assert ["after its window" in reject.reason for reject in bench.rejects] == [True]


def assert_no_false_negative(bench, pages, clicks, unlabelled):
    bench.wait(WINDOW + 20_000)
    pairs = zip(bench.examples, reference_join(pages, clicks, WINDOW), strict=True)
    assert all(got["ads"][0]["clicked"] in (None, true["ads"][0]["clicked"]) for got, true in pairs)
    assert unlabelled <= bench.counts.get("unlabelled", 0) <= unlabelled + 620 * bool(unlabelled)


def test_an_outage_that_is_read_as_a_backlog_leaves_its_pages_unlabelled():
    bench, (pages, clicks) = Bench(), steady(3600)
    bench.send(CLICKS, *clicks[:180], *clicks[540:])
    for start in range(0, 3600, 100):
        bench.send(PAGES, *pages[start : start + 100])
        bench.commit()
    assert_no_false_negative(bench, pages, clicks, 1800)


def test_a_straggler_does_not_hide_an_outage():
    bench, (pages, clicks) = Bench(now=T0), steady(3600)
    live(bench, pages[:2700], clicks[:180])
    bench.send(CLICKS, clicks[180])
    live(bench, pages[2700:], clicks[540:])
    assert_no_false_negative(bench, pages, clicks, 1790)


def test_pages_from_before_clicks_were_first_sent_are_unlabelled():
    bench, (pages, clicks) = Bench(now=T0), steady(3000)
    live(bench, pages, clicks[480:])
    assert_no_false_negative(bench, pages, clicks, 2400)


def test_rare_clicks_are_no_outage():
    bench, (pages, clicks) = Bench(), steady(40_000)
    clicks = clicks[::150]
    bench.send(CLICKS, *clicks)
    bench.send(PAGES, *pages)
    bench.end(pages[-1]["time"])
    assert bench.examples == reference_join(pages, clicks, WINDOW)


def test_a_wrong_clock_on_the_last_click_does_not_hide_an_outage():
    bench, (pages, clicks) = Bench(now=T0 + 10**10), steady(3000)
    live(bench, pages[:900], clicks[:180])
    bench.send(CLICKS, click("stray", "u", 10**8, "a"))
    live(bench, pages[900:], [])
    bench.send(CLICKS, *clicks[180:])
    assert_no_false_negative(bench, pages, clicks, 0)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_wrong_clock_before_a_pause_in_a_backfill_rejects_nothing(copies):
    bench, (pages, _) = Bench(), steady(50)
    bench.send(PAGES, pages[0])
    bench.wait(WINDOW + 20_000)
    bench.send(PAGES, *[page("wrong", "v", 10**8, "a")] * copies)
    bench.wait(10_000)
    bench.send(PAGES, *steady(50, start=700)[0])
    bench.wait(3 * WINDOW)
    assert (len(bench.examples), bench.rejects) == (52, [])
