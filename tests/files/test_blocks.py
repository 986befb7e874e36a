"""Rows are read, mapped and sorted in blocks, and where a block ends changes nothing."""

import io
import json
import random

import pyarrow.parquet
import pytest

from clickloop.config import FeaturesConfig
from clickloop.source_config import SourceConfig
from stream.files import delimited, stage
from stream.files.blocks import Cells
from stream.files.rows import one_by_one, read_blocks
from stream.files.source import Row, Source
from stream.files.stage import Stage, Staged
from stream.files.written import skimmed

TIME = 1_700_000_000_000
JUNK = [None, "", "NA", "x y", -1, 0, 1, 1.0, 1.5, True, "1", "1.0", [], [1, 2], {"a": 1}, "[]"]
FEATURES = FeaturesConfig({"device": "category"}, {"price": "number", "tags": "set"})


def random_row(draw, number):
    """In any layout, with a cell of junk now and then."""

    def spoiled(values):
        kept = {key: value for key, value in values.items() if draw.random() > 0.01}
        return {k: draw.choice(JUNK) if draw.random() < 0.02 else v for k, v in kept.items()}

    ids, row = draw.sample("abcdef", draw.randint(1, 3)), {"request_id": number, "time": TIME}
    row |= {"user_id": draw.choice([7, "u", None]), "kind": draw.choice(["view"] * 4 + ["click"])}
    features = {"price": draw.randint(0, 3), "tags": "x|y"}
    maps = [spoiled({"ad_id": own, "price": 0.5, "features": features}) for own in ids]
    layouts = [
        {"ad_id": ids[0], "slot": 1, "clicked": draw.randint(0, 1), "Device": "tv", **features},
        {"ad_id": ids, "bid": [0.5] * len(ids), "price": 3, "clicked": ids[:1]},
        {"ads": maps, "candidates": maps[:1], "context": {"device": "tv"}},
    ]
    return spoiled(row | draw.choice(layouts))


@pytest.mark.parametrize("seed", range(8))
def test_a_row_among_others_makes_the_event_or_the_fault_that_it_makes_alone(seed):
    draw = random.Random(seed)
    source = Source(SourceConfig(event="kind" * (seed % 2)), FEATURES)
    rows = [Row(f"row {n}", n, random_row(draw, n)) for n in range(300)]
    together = source.of_rows(rows, False)
    assert list(map(repr, together)) == [repr(source.of_rows([row], False)[0]) for row in rows]
    assert 200 < sum(isinstance(event, Staged) for event in together) < 300


@pytest.mark.parametrize("clicks", [False, True])
def test_skimming_a_line_gives_what_decoding_it_does(clicks):
    draw, source, count = random.Random(0), Source(SourceConfig(), FEATURES), 0
    own = ["request_id", "user_id", "time", *(["ad_id"] if clicks else ["ads", "context"])]
    for number in range(1000):
        row = random_row(draw, number)
        line = json.dumps(row := {key: row[key] for key in own if key in row}).encode()
        if event := skimmed("here", line, clicks):
            assert [event] == source.of_rows([Row("here", number, row, line)], clicks)
            count += 1
    assert count > 200


def test_a_line_is_not_skimmed_past_bytes_that_are_no_text():
    line = b'{"request_id": 1, "time": %d, "ads": [], "candidates": [{"ad_id": "%s"}]}'
    assert skimmed("here", line % (TIME, "é".encode()), False)
    assert not skimmed("here", line % (TIME, b"\xff"), False)


@pytest.mark.parametrize("disorder", [0, 30, 10**6])
def test_the_stage_sorts_by_time_and_keeps_the_order_of_ties(monkeypatch, disorder):
    monkeypatch.setattr(stage, "_RUN_BYTES", 20_000)
    monkeypatch.setattr(stage, "_BLOCK_BYTES", 2000)
    draw, held = random.Random(disorder), Stage()
    times = [n // 7 + draw.randint(0, disorder) for n in range(2000)]
    rows = [Staged(time, 0, str(n), "", "", b"x" * (n % 900)) for n, time in enumerate(times)]
    for start in range(0, len(rows), 13):
        held.add(rows[start : start + 13])
    assert list(held) == list(held) == sorted(rows, key=lambda row: row.time)


@pytest.mark.parametrize("block", [1, 300, 2**19])
def test_bad_rows_far_into_a_table_are_named_by_their_lines(desk, monkeypatch, block):
    monkeypatch.setattr(delimited, "_BLOCK", block)
    desk.write("clickloop.toml", 'features.ad = { price = "number" }')
    rows = [f"{n},{TIME + n},a,{n % 2},{n}" for n in range(1500)]
    rows[511], rows[512], rows[1300] = rows[511] + "x", "512", rows[1300] + ",,extra"
    rows[100] = f'100,{TIME + 100},"a\nb",0,1'
    desk.write("log.csv", "\n".join(["request_id,time,ad_id,clicked,price", *rows]))
    pages = desk.join("log.csv")
    assert [int(page["request_id"]) for page in pages] == sorted({*range(1500)} - {511, 512, 1300})
    assert all(page["ads"][0]["clicked"] == int(page["request_id"]) % 2 for page in pages)
    found = [(reject["origin"].split()[-1], reject["data"]) for reject in desk.rejects]
    assert found == [("514", rows[511]), ("515", rows[512]), ("1303", rows[1300])]


@pytest.mark.parametrize("delimiter", ",\t;§")
def test_cutting_plain_lines_gives_what_parsing_them_does(monkeypatch, delimiter):
    monkeypatch.setattr(delimited, "_BLOCK", 40)
    draw, header = random.Random(delimiter), ["ad_id", "b", "c"]
    odd = [
        "",
        " ",
        "\ufeffé",
        "\\",
        "007",
        "1e3",
        " x\xa0",
        "NULL",
        "\x00",
        '"q"',
        '"two\nlines"',
        "a\x0bb",
        "ad_id",
    ]
    rows = [
        [draw.choice(odd) if draw.random() < 0.1 else str(n) for _ in header] for n in range(900)
    ]
    rows[300:600:60] = header, [], ["", "", ""], ["too", "few"], ["one", "cell", "too", "many"]
    text = "".join(delimiter.join(own) + draw.choice(["\n", "\r\n"]) for own in [header, *rows])

    def read():
        lines, source = io.StringIO(text, newline=""), SourceConfig(delimiter=delimiter)
        for own in delimited.read_delimited("log", lines, source, None, set(), "ad_id"):
            if isinstance(own, Cells):
                yield from zip(own.origins, *own.columns.values(), strict=True)
            else:
                yield own

    cut = list(read())
    monkeypatch.setattr(delimited._Rows, "plain", lambda *_: [])
    assert len(cut) > 850 and cut == list(read())


def test_a_parquet_file_gives_the_cells_that_arrow_would(tmp_path):
    draw = random.Random(0)
    kinds = {
        pyarrow.int8(): [-1, 0, 1],
        pyarrow.int64(): [2**63 - 1, 2**53 + 1, 0],
        pyarrow.uint64(): [2**64 - 1, 7],
        pyarrow.float32(): [0.1, 2.0, float("inf"), float("nan")],
        pyarrow.float64(): [0.1, 1e300, float("nan")],
        pyarrow.bool_(): [True, False],
        pyarrow.string(): ["", " é", "NULL", "1"],
        pyarrow.large_string(): ["a", "b"],
        pyarrow.dictionary(pyarrow.int32(), pyarrow.string()): ["a", "b"],
        pyarrow.binary(): [b"\xff"],
        pyarrow.date32(): [1, 20000],
        pyarrow.list_(pyarrow.int32()): [[], [1, None]],
    }
    table = pyarrow.table(
        {
            f"{kind} {nulls}": pyarrow.array(draw.choices(choices, k=5000), kind)
            for kind, values in kinds.items()
            for nulls, choices in enumerate([values, [*values, None], [None]])
        }
    )
    for own in (table, table.select(range(27))):  # the second has no lists, and so larger blocks
        pyarrow.parquet.write_table(own, path := str(tmp_path / "log.parquet"))
        rows = one_by_one(read_blocks(path, SourceConfig(), None, None, ""))
        assert list(map(repr, rows)) == list(map(repr, own.to_pylist()))


def test_a_feature_whose_name_json_must_escape_keeps_its_values():
    source = Source(SourceConfig(), FeaturesConfig({}, {'12" disc': "number"}))
    columns = {"request_id": ["1"], "time": [TIME], "ad_id": ["a"], '12" disc': ["3"]}
    (event,) = source.of_columns(columns, ["here"], 1, False)
    assert json.loads(event.data)["ads"] == [{"ad_id": "a", "features": {'12" disc': 3}}]
