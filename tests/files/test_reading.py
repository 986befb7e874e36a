"""Logs as people save them."""

import gzip
from datetime import UTC, datetime

import pyarrow
import pyarrow.parquet
import pytest

from clickloop import ClickloopError
from stream.files.file_join import FileJoin
from stream.files.logs import Logs, SortedLogs
from tests.support.reference import reference_join
from tests.support.traffic import MINUTE, random_events

CLEAN = """\
request_id,user_id,time,ad_id,clicked,colour
007,12345678901234567890,2023-11-14T22:13:20Z,a,0,red
007,12345678901234567890,2023-11-14T22:13:20Z,1e10,1,blå
8,12345678901234567890,2023-11-14T22:14:20Z,a,0,
"""


@pytest.fixture
def read(folder):
    folder.set(features__ad='{ colour = "category" }')

    def read(name, content=None, clicks=None):
        if content is not None:
            folder.write(name, content)
        clicks = [str(folder.path / folder.write("clicks.csv", clicks))] if clicks else []
        rejects = []
        logs = SortedLogs(folder.config, Logs([str(folder.path / name)], clicks), rejects.append)
        return [a.page for a in FileJoin(folder.config, rejects.append).run(logs)], rejects

    return read


def test_a_row_for_each_ad_makes_pages_with_exact_ids(read):
    (first, second), rejects = read("log.csv", CLEAN)
    assert (first.request_id, first.user_id) == ("007", "12345678901234567890")
    assert (first.time, first.ad_ids, first.labels) == (1_700_000_000_000, ["a", "1e10"], b"\0\1")
    assert (second.clicked_ids, second.unclicked_ids, rejects) == (["1e10"], ["a"], [])


HEADER, *ROWS = CLEAN.splitlines(keepends=True)
VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "capitals": HEADER.upper().replace("_", " ") + "".join(ROWS),
    "title": "Ad report, November\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "header repeated": HEADER + ROWS[0] + HEADER + ROWS[1] + ROWS[2],
    "unsorted": HEADER + ROWS[2] + ROWS[0] + ROWS[1],
    "quoted": "".join('"' + row.replace(",", '","') + '"\n' for row in CLEAN.splitlines()),
    "no zone": CLEAN.replace("T22", " 22").replace("Z", ""),
    "other zone": CLEAN.replace("T22", "T23").replace("Z", "+01:00"),
    "day first": CLEAN.replace("2023-11-14T", "14/11/2023 ").replace("Z", ""),
    "month's name": CLEAN.replace("2023-11-14T", "14 Nov 2023 ").replace("Z", ""),
    "browser's zone": CLEAN.replace("2023-11-14T22", "Wed Nov 15 2023 00").replace(
        "Z", " GMT+0200 (EET)"
    ),
    "ids as floats": CLEAN.replace("\n8,", "\n8.0,"),
    "words for labels": CLEAN.replace(",0,", ",FALSE,").replace(",1,", ",TRUE,"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_ways_of_saving_give_the_clean_files_result(read, variant):
    assert read("other.csv", VARIANTS[variant]) == read("log.csv", CLEAN)


def test_gzip_parquet_lists_and_separate_clicks_give_the_same_pages(read, folder):
    clean = read("log.csv", CLEAN)
    assert read("log.csv.gz", gzip.compress(CLEAN.encode())) == clean
    clicks = "request_id,time,ad_id\n007,1700000000000,1e10\n"
    assert read("pages.csv", CLEAN.replace(",1,", ",0,"), clicks) == clean
    times = [datetime(2023, 11, 14, 22, minute, 20, tzinfo=UTC) for minute in (13, 14)]
    columns = {
        "request_id": ["007", "8"],
        "user_id": pyarrow.array([12345678901234567890] * 2, pyarrow.uint64()),
        "time": pyarrow.array(times, pyarrow.timestamp("ns", "Europe/Oslo")),
        "ad_id": [["a", "1e10"], ["a"]],
        "colour": [["red", "blå"], [None]],
        "clicked": [["1e10"], []],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), folder.path / "log.parquet")
    assert read("log.parquet") == clean


def test_source_maps_nested_keys(read, folder):
    clean = read("log.csv", CLEAN)
    folder.set(source__user_id="who.id", source__ads="shown", source__ad_id="id")
    folder.set(source__ad='{ colour = "look.colour" }', source__time_format="s")
    who = {"id": 12345678901234567890}
    ads = [
        {"id": "a", "look": {"colour": "red"}},
        {"id": "1e10", "look": {"colour": "blå"}, "clicked": 1},
    ]
    events = [
        {"request_id": "007", "who": who, "time": 1_700_000_000, "shown": ads},
        {"request_id": 8, "who": who, "time": 1_700_000_060, "shown": [{"id": "a"}]},
    ]
    assert read("log.jsonl", events) == clean


def test_bad_rows_are_rejected_with_their_lines_and_the_rest_are_used(read):
    pages, rejects = read("log.csv", CLEAN + "9,u,soon,a,0,red\n9,u\n9,u,2023-11-15,a,maybe,red\n")
    assert len(pages) == 2
    assert [reject.origin.split()[-1] for reject in rejects] == ["5", "6", "7"]
    for reject, word in zip(rejects, ("soon", "2 cells", "maybe"), strict=True):
        assert word in reject.reason


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", CLEAN.replace("2023-11-14T", "03/11/2023 "), "line 2: .*day or its month"),
        ("log.csv", CLEAN.replace("2023-11-14T", "23/11/14 "), "line 2: .*its year"),
        ("log.csv", CLEAN.replace("Z", " CST"), "line 2: .*zone"),
        ("log.csv", CLEAN.replace("red", '"red').replace("blå", 'blå"'), "line 2: a quotation"),
        ("log.csv", CLEAN.replace("time", "when"), "no column 'time': set source.time"),
        ("log.csv", CLEAN.replace("colour", "color"), "no column 'colour'"),
        ("log.csv", "".join(ROWS), "source.columns"),
        ("log.csv", CLEAN.replace("red", '"red'), "line 2: .*quotes"),
        ("log.csv", CLEAN.encode("cp1252"), "source.encoding"),
        ("log.csv.gz", gzip.compress(CLEAN.encode())[:-20], "cannot read"),
        ("log.parquet", CLEAN, "cannot read"),
        ("absent.csv", None, "no such file"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(read, name, content, message):
    with pytest.raises(ClickloopError, match=message):
        read(name, content)


def test_the_join_command_gives_the_references_examples_and_keeps_its_rejects(folder):
    pages, clicks = random_events(3, 2000)
    files = folder.write("pages.jsonl", pages[::-1]), folder.write("clicks.jsonl", clicks[::-1])
    examples = folder.lines("join", files[0], "--clicks", files[1])
    assert examples == reference_join(pages, clicks, 10 * MINUTE)
    assert "no such page" in (folder.config.home / "rejects.jsonl").read_text()


@pytest.mark.parametrize(
    "ads",
    [
        {"ads": [{"ad_id": "a", "colour": "red"}, {"ad_id": "b"}], "clicked": ["b"]},
        {"ads": [{"Ad ID": "a", "features": {"colour": "red"}}, {"Ad ID": "b", "Clicked": True}]},
        {"ad_id": ["a", "b"], "colour": ["red", None], "clicked": ["0", "1"], "ads": None},
    ],
)
def test_json_that_is_nearly_an_event_loses_nothing(read, ads):
    ids = {"request_id": "1", "time": 1_700_000_000_000}
    plain = [{"ad_id": "a", "features": {"colour": "red"}}, {"ad_id": "b", "clicked": 1}]
    expected = read("plain.jsonl", [ids | {"user_id": "u", "ads": plain}])
    assert read("log.jsonl", [ids | {"User_ID": "u"} | ads]) == expected
    assert expected[0][0].labels == b"\0\1"


def test_a_named_key_that_no_row_of_json_has_is_refused(read, folder):
    folder.set(source__user_id="uidd")
    with pytest.raises(ClickloopError, match=r"'uidd': check source\.user_id"):
        read("log.jsonl", [{"request_id": 1, "time": 1_700_000_000_000, "uid": 1, "ads": []}])


def test_parquet_maps_and_binary_ids_and_rs_missing_user(read, folder):
    row = {"request_id": [b"r1"], "time": [1_700_000_000_000], "ad_id": ["a"]}
    kind = pyarrow.map_(pyarrow.string(), pyarrow.string())
    table = pyarrow.table(row | {"features": pyarrow.array([[("colour", "red")]], kind)})
    pyarrow.parquet.write_table(table, folder.path / "log.parquet")
    assert read("log.parquet") == read("log.csv", HEADER + "r1,NA,1700000000000,a,0,red")
