"""Which files and rows are used, and that every row is accounted for."""

import io
import json
import random
import re
import sys

import fsspec
import pyarrow
import pytest

from clickloop import ClickloopError
from infra.commands.feed import feed_options
from infra.options import build_parser
from infra.progress import progress
from stream.files.cells import parse_number, parse_time
from stream.files.source import Row, Source
from tests.files.shop import NAMES, as_json, as_text, expected, pages_of, renamed, traffic


def fates(desk):
    total, parts = re.search(r"of ([\d,]+) rows: (.*)", desk.log.text).groups()
    found = re.findall(r"([\d,]+) ([a-z ]+)", parts)
    return int(total.replace(",", "")), {fate: int(n.replace(",", "")) for n, fate in found}


def apart(desk, rows, keys=("request", "ad", "time")):
    shown = [{key: row[key] for key in row if key != "label"} for row in rows]
    clicks = [{key: row[key] for key in keys} for row in rows if row["label"]]
    pages = desk.write("shown.csv", as_text(renamed(shown, NAMES[0])))
    return pages, "--clicks", desk.write("taps.csv", as_text(renamed(clicks, NAMES[0])))


@pytest.mark.parametrize("seed", range(10))
def test_every_row_is_used_rejected_or_repeated_and_a_bad_row_takes_no_other(desk, seed):
    draw = random.Random(seed)
    faults = [{"time": "soon"}, {"label": "maybe"}, {"ad": None}, {"request": None}]
    faults += [{"pctr": 7}, {"price": -1}, {"ad": "a" * 2000}, {"colour": "red " * 3000}]
    good, bad, repeats, rows = [], 0, 0, []
    for row in traffic(seed):
        row |= {"pctr": 0.5}
        if draw.random() < 0.2:
            rows, bad = [*rows, row | draw.choice(faults)], bad + 1
        else:
            twice = draw.random() < 0.1
            good, rows, repeats = [*good, row], rows + [row] * (1 + twice), repeats + twice
    desk.write("clickloop.toml", 'features.ad = { colour = "text" }')
    save, name = draw.choice(((as_text, "log.csv"), (as_json, "log.jsonl")))
    assert desk.join(desk.write(name, save(renamed(rows, NAMES[0])))) == expected(good)
    assert fates(desk) == (len(rows), {"used": len(good), "rejected": bad, "repeated": repeats})
    assert len({reject["origin"] for reject in desk.rejects}) == len(desk.rejects) == bad


def test_too_many_rows_of_one_request_are_each_rejected(desk):
    rows = [{"request": 0, "time": 1_700_000_000_000, "ad": n, "label": 1} for n in range(1001)]
    desk.join(desk.write("log.csv", as_text(renamed([*rows, rows[0] | {"request": 1}], NAMES[0]))))
    assert fates(desk) == (1002, {"used": 1, "rejected": 1001})


def test_a_quote_that_takes_in_rows_never_hides_them(desk):
    desk.write("log.csv", 'request_id,time,ad_id,x\n1,2023-11-14,"a,x\n2,2023-11-14,b,x"\n')
    with pytest.raises(ClickloopError, match=r"line 2: a quotation.*source\.quoted"):
        desk.join("log.csv")
    desk.write("clickloop.toml", "source.quoted = false")
    assert [page["ads"][0]["ad_id"] for page in desk.join("log.csv")] == ['"a', "b"]


def test_ids_in_json_stay_exact(desk):
    ids = {"request_id": 123456789012345678901, "user_id": 98765432109876543210}
    ads = [{"ad_id": ad_id} for ad_id in ("007", "7", "1e10", 10**10, 2**64 + 1)]
    for label in ({}, {"clicked": []}):
        page = ids | {"time": 1_700_000_000_000, "ads": ads} | label
        (joined,) = desk.join(desk.write("log.jsonl", as_json([page])))
        assert [joined[key] for key in ids] == list(map(str, ids.values()))
        assert [ad["ad_id"] for ad in joined["ads"]] == [str(ad["ad_id"]) for ad in ads]


def test_an_id_that_a_float_has_rounded_is_refused_and_pythons_nan_is_missing(desk):
    page = {"request_id": 1, "time": 1_700_000_000_000, "ad_id": 7.0, "bid": float("nan")}
    assert desk.join(desk.write("log.jsonl", as_json([page])))[0]["ads"][0]["ad_id"] == "7"
    with pytest.raises(ClickloopError, match=r"line 1: id .* lost its last digits"):
        desk.join(desk.write("log.jsonl", as_json([page | {"user_id": 1.2345e19}])))


def test_a_span_keeps_its_pages_late_clicks_and_leaves_out_the_others(desk):
    rows = traffic(1)
    logs = apart(desk, rows)
    late = [row | {"time": row["time"] + 60_000} for row in rows if row["label"]]
    desk.write(logs[2], as_text(renamed(late, NAMES[0])))
    since, until = late[3]["time"] - 59_999, late[-4]["time"] - 59_999
    within = [row for row in rows if since <= row["time"] < until]
    joined = desk.join(*logs, "--since", since, "--until", until)
    assert [page["ads"] for page in joined] == [page["ads"] for page in expected(within)]
    used, total = len(within) + sum(row["label"] for row in within), len(rows) + len(late)
    assert fates(desk) == (total, {"used": used, "rejected": 0, "left out": total - used})


def test_a_sample_has_whole_users_and_is_part_of_any_larger_one(desk):
    logs = apart(desk, rows := traffic(2, pages=200))
    small, large = (desk.join(*logs, "--sample", share) for share in ("0.3", "70%"))
    few, more = ({page["user_id"] for page in pages} for pages in (small, large))
    assert set() < few < more < {row["user"] for row in rows}
    assert large == [page for page in expected(rows) if page["user_id"] in more]
    assert not desk.rejects


def test_logs_with_no_times_take_clicks_from_files_but_cannot_be_cut_by_time(desk):
    logs = apart(desk, rows := traffic(3), keys=("request", "ad"))
    desk.write("clickloop.toml", 'source.time = ""')
    assert [page["ads"] for page in desk.join(*logs)] == [page["ads"] for page in expected(rows)]
    with pytest.raises(ClickloopError, match="no times"):
        desk.join(*logs, "--since", "2h")


def test_run_hands_its_logs_and_their_cut_to_feed():
    parse = build_parser().parse_args
    run = parse(["run", "--clicks=-c", "--since", "2h", "--sample", "10%", "--", "-a", "b"])
    feed = parse(["feed", *feed_options(run)])
    for name in ("files", "clicks", "cut_since", "cut_until", "sample"):
        assert getattr(feed, name) == getattr(run, name)


def test_folders_globs_and_urls_name_the_same_logs(desk):
    rows, store = traffic(4), fsspec.filesystem("memory")
    for number, page in enumerate(pages_of(rows)):
        name, text = f"logs/day={number % 3}/part-{number}", as_text(renamed(page, NAMES[0]))
        store.pipe(f"/{desk.path.name}/{desk.write(name, text)}", text.encode())
    for name in ("_SUCCESS", ".part-0.crc", "README.md"):
        desk.write(f"logs/{name}", "not a log")
    url = f"memory://{desk.path.name}/logs"
    for paths in (["logs"], ["logs/*/part-*"], ["logs/day=1", "logs/*"], [url], [f"{url}/**"]):
        assert desk.join(*paths) == expected(rows)
        assert fates(desk)[1] == {"used": len(rows), "rejected": 0}
    with pytest.raises(ClickloopError, match=r"logs/\*\.csv: no log file"):
        desk.join("logs/*.csv")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "zst", "lz4"])
def test_compressed_logs(desk, suffix):
    name, rows = f"log.csv.{suffix}", traffic(5, pages=5)
    arrow = suffix in ("zst", "lz4")
    with (
        pyarrow.output_stream(name)
        if arrow
        else fsspec.open(name, "wb", compression="infer") as file
    ):
        file.write(as_text(renamed(rows, NAMES[0])).encode())
    assert desk.join(name) == expected(rows)


def test_a_feature_called_price_is_not_the_price_paid(desk):
    desk.write("clickloop.toml", 'source.anonymous = [0]\nfeatures.ad = { price = "number" }')
    ad = {"ad_id": "a", "price": 0.5, "features": {"price": 80}}
    page = {"request_id": 1, "time": 1_700_000_000_000, "ads": [ad]}
    (event,) = Source(desk.config.source, desk.config.features).of_rows([Row("", 1, page)], False)
    assert json.loads(event.data)["ads"] == [ad]


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    with progress("training", 200) as tell:
        tell(50)
    assert "training" in screen.getvalue() and "25%" in screen.getvalue()


@pytest.mark.parametrize(
    ("text", "decimal", "number"),
    [
        ("1,234.5", None, 1234.5),
        ("1.234,5", None, 1234.5),
        ("1\u202f234,5 €", None, 1234.5),
        ("$0.25", None, 0.25),
        ("12.5%", None, 0.125),
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("1.234", ",", 1234),
        ("n/a", None, None),
    ],
)
def test_numbers_as_spreadsheets_show_them(text, decimal, number):
    assert parse_number(text, "price", decimal) == number


def test_what_has_two_readings_is_refused():
    with pytest.raises(ClickloopError, match=r"source\.decimal"):
        parse_number("1,234", "price")
    with pytest.raises(ClickloopError, match=r"source\.time_format"):
        parse_time("202311142213", None)
