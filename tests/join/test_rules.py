"""Each rule of the join, with the answer worked out by hand, for the join and for the reference."""

import pytest

from tests.support.bench import Bench
from tests.support.reference import reference_join
from tests.support.traffic import MINUTE, T0, click, interleaved, last_time, page

WINDOW = 10 * MINUTE


def real_join(pages, clicks, **settings):
    bench = Bench(**settings)
    for kind, event in interleaved(pages, clicks):
        bench.send(kind, event)
    bench.end(last_time(pages, clicks))
    return bench.examples


@pytest.fixture(params=[real_join, reference_join])
def join(request):
    def run(pages, clicks=(), **settings):
        examples = request.param(pages, list(clicks), window=WINDOW, **settings)
        return {example["request_id"]: example for example in examples}

    return run


def labels(example):
    return [ad["clicked"] for ad in example["ads"]]


def lists(example):
    return "".join(example["clicked"]), "".join(example["unclicked"])


def test_an_ad_is_unclicked_until_its_click(join):
    pages = [page("1", "u", 0, "a", "b"), page("2", "u", 100, "c"), page("3", "u", 300)]
    result = join(pages, [click("1", "u", 200, "b")])
    assert labels(result["1"]) == [0, 1]
    assert [lists(result[r]) for r in "123"] == [("", ""), ("", "ab"), ("b", "ca")]


def test_lists_keep_their_newest_and_nothing_returns(join):
    pages = [page("1", "u", 0, *"abcd"), page("2", "u", 300)]
    result = join(pages, [click("1", "u", 100, "d"), click("1", "u", 200, "a")], history=2)
    assert lists(result["2"]) == ("ad", "b")


@pytest.mark.parametrize(
    ("delay", "label"), [(WINDOW, 1), (WINDOW + 1, 0), (-WINDOW, 1), (-WINDOW - 1, 0)]
)
def test_a_click_counts_up_to_a_window_from_its_page(join, delay, label):
    assert labels(join([page("1", "u", 0, "a")], [click("1", "u", delay, "a")])["1"]) == [label]


@pytest.mark.parametrize("stray", [("1", "u", 5, "b"), ("2", "u", 5, "a"), ("1", "v", 5, "a")])
def test_a_click_needs_its_page_user_and_ad(join, stray):
    assert labels(join([page("1", "u", 0, "a")], [click(*stray)])["1"]) == [0]


def test_an_early_click_takes_its_pages_time(join):
    pages = [page("0", "u", 50), page("1", "u", 100, "a"), page("2", "u", 101)]
    result = join(pages, [click("1", "u", 0, "a")])
    assert [lists(result[r]) for r in "02"] == [("", ""), ("a", "")]


def test_pages_of_one_time_are_blind_to_each_other_and_go_by_id_as_text(join):
    pages = [page(9, "u", 0, "a", "b"), page(10, "u", 0, "c", "d"), page("later", "u", 1)]
    result = join(pages, [click(9, "u", 0, "b"), click(10, "u", 0, "d")])
    assert lists(result["9"]) == lists(result["10"]) == ("", "")
    assert lists(result["later"]) == ("bd", "ac")


def test_old_entries_are_left_out(join):
    pages = [page("1", "u", 0, "a", "b"), page("2", "u", 1000), page("3", "u", 1001)]
    result = join(pages, [click("1", "u", 500, "a")], history_age=1000)
    assert [lists(result[r]) for r in "23"] == [("a", "b"), ("a", "")]


def test_the_earliest_repeat_counts(join):
    pages = [page("1", 7, 10, "z"), page(1, "7", 0, 5), page("2", 7, 150)]
    result = join(pages, [click(1, 7, 200, 5), click("1", "7", 100, "5")])
    assert (result["1"]["time"], result["1"]["ads"]) == (T0, [{"ad_id": "5", "clicked": 1}])
    assert lists(result["2"]) == ("5", "")


def test_anonymous_pages_get_labels_and_share_no_history(join):
    result = join([page("1", None, 0, "a"), page("2", None, 9, "b")], [click("1", None, 5, "a")])
    assert (labels(result["1"]), lists(result["2"])) == ([1], ("", ""))
