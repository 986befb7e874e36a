"""`init` on logs that it has not seen, checked by what `join` then makes of them."""

import gzip
import json
import random
import zipfile

import pytest

from clickloop import ClickloopError
from clickloop.errors import without_secrets
from clickloop.source_config import SourceConfig
from tests.files.shop import (
    NAMES,
    TIMES,
    as_json,
    as_parquet,
    as_text,
    expected,
    pages_of,
    renamed,
    traffic,
)

FEATURES = {"device": "category", "colour": "category", "price": "number"}


def saved(desk, draw, stem, rows):
    """In any of the formats, as any program would save it."""
    kind = draw.choice(("csv", "csv", "txt", "jsonl", "parquet"))
    if kind == "parquet":
        return desk.write(f"{stem}.parquet", as_parquet(rows))
    if kind == "jsonl":
        data = as_json(rows).encode()
    else:
        title = draw.choice(("", "", "Ad report\n\n", "Exported,2024-01-05\nBy,Ann,,,,,,\n"))
        text = title + as_text(rows, draw.choice(",;\t|"))
        data = text.encode(draw.choice(("utf-8", "utf-8-sig", "utf-16", "cp1252")))
    if draw.random() < 0.3:
        return desk.write(f"{stem}.{kind}.gz", gzip.compress(data))
    return desk.write(f"{stem}.{kind}", data)


def a_row_for_each_ad(draw, rows):
    """With a row number, and columns that give the label away."""
    return [
        {"idx": number, **row, "click_time": row["time"] + 5 if row["label"] else None}
        | {
            "z": row["label"] * draw.choice((0, 1, 2)),
            "conversion": 0,
            "trace": f"t{draw.random()}",
        }
        for number, row in enumerate(rows)
    ]


def a_row_for_each_page(draw, rows):
    flags = draw.random() < 0.5
    return [
        page[0]
        | {key: [row[key] for row in page] for key in ("ad", "colour", "price")}
        | {"label": [r["label"] if flags else r["ad"] for r in page if flags or r["label"]]}
        for page in pages_of(rows)
    ]


@pytest.mark.parametrize("seed", range(40))
def test_any_names_times_and_format_give_the_true_examples(desk, seed):
    draw, rows = random.Random(seed), traffic(seed)
    names, spell = NAMES[seed % len(NAMES)], TIMES[seed % len(TIMES)]
    names = names | {"time": "Date"} if spell is TIMES[4] else names
    shape = draw.choice((a_row_for_each_ad, a_row_for_each_page, None))
    if shape:
        logs = [saved(desk, draw, "log", renamed(shape(draw, rows), names, spell))]
    else:
        shown = [{key: row[key] for key in row if key != "label"} for row in rows]
        keys = ["request", "ad", *draw.sample(("user", "time"), draw.randint(0, 2))]
        clicks = [{key: row[key] for key in keys} for row in rows if row["label"]]
        own = draw.choice(NAMES) | {"time": names["time"]}
        own_spell = spell if spell is TIMES[4] else draw.choice((spell, int, TIMES[5]))
        logs = [saved(desk, draw, "shown", renamed(shown, names, spell))]
        logs += ["--clicks", saved(desk, draw, "taps", renamed(clicks, own, own_spell))]
    desk.init(*logs)
    assert desk.join(*logs) == expected(rows)
    assert desk.features == FEATURES
    assert list(desk.config.features.context) == ["device"]
    assert not desk.rejects


@pytest.mark.parametrize("separator", ["|", " ", ",", ";"])
def test_lists_in_cells(desk, separator):
    pages = a_row_for_each_page(random.Random(0), rows := traffic(1))
    pages = [
        {k: separator.join(map(str, v)) if isinstance(v, list) else v for k, v in page.items()}
        for page in pages
    ]
    desk.write("log.csv", as_text(renamed(pages, NAMES[1] | {"ad": "shown", "label": "clicks"})))
    desk.init("log.csv")
    assert (desk.join("log.csv"), desk.features) == (expected(rows), FEATURES)


def nested(rows):
    return [
        {
            "meta": {"requestId": page[0]["request"], "ts": page[0]["time"] // 1000},
            "user": {"id": int(page[0]["user"]), "device": page[0]["device"]},
            "results": [
                {"id": row["ad"], "look": {"colour": row["colour"]}, "price": row["price"]}
                | {"clicked": bool(row["label"]), "dwell": 3.5 * row["label"]}
                for row in page
            ],
        }
        for page in pages_of(rows)
    ]


def in_cells(pages):
    return as_text([{key: json.dumps(value) for key, value in page.items()} for page in pages])


@pytest.mark.parametrize("save", [as_json, in_cells, lambda pages: json.dumps(pages, indent=2)])
def test_nested_json(desk, save):
    desk.write("log", save(nested(rows := traffic(2))))
    assert desk.init("log") == {}
    assert desk.join("log") == expected(rows)
    assert desk.config.features.context == {"user_device": "category"}
    assert desk.config.features.ad == {"look_colour": "category", "price": "number"}


def test_the_events_themselves_need_no_mapping_and_a_folder_shows_its_clicks(desk, market_logs):
    folder = market_logs[0].parent
    for name in ("impressions.jsonl", "clicks.jsonl", "clickloop.toml"):
        desk.write(f"logs/{name}", "".join((folder / name).read_text().splitlines(True)[:100]))
    desk.init("logs")
    assert desk.config.source == SourceConfig()
    assert desk.config.features.context == {
        "query": "text",
        "device": "category",
        "age": "category",
    }
    assert desk.features.items() >= {"category": "category", "price": "number"}.items()
    assert desk.join("logs") == desk.join("logs/imp*", "--clicks", "logs/clicks.jsonl")


def test_one_log_of_both_kinds_of_event(desk):
    rows, events = traffic(3), []
    for row in rows:
        for kind in ("impression", "click")[: 1 + row["label"]]:
            events.append({key: row[key] for key in row if key != "label"} | {"type": kind})
    desk.write("events.csv", as_text(renamed(events, NAMES[2])))
    desk.init("events.csv")
    assert (desk.join("events.csv"), desk.features) == (expected(rows), FEATURES)


def test_with_no_header_it_goes_by_the_values_and_says_so(desk):
    rows = [row | {"user": f"u{row['user']}", "ad": f"ad-{row['ad']}"} for row in traffic(4)]
    desk.write("log.tsv", as_text(rows, "\t", header=False))
    assert set(desk.init("log.tsv")) == {"source.columns", "source.clicked"}
    assert desk.join("log.tsv") == expected(rows)
    assert sorted(desk.features.values()) == sorted(FEATURES.values())


def test_with_no_request_user_or_time_each_row_is_a_page_in_the_files_order(desk):
    rows = [{key: row[key] for key in ("ad", "colour", "label")} for row in traffic(5)]
    desk.write("log.csv", as_text(rows))
    desk.init("log.csv")
    ads = [page["ads"] for page in desk.join("log.csv")]
    assert ads == [[{"ad_id": row["ad"], "clicked": row["label"]}] for row in rows]


def test_clicks_that_name_only_their_impression(desk):
    rows = traffic(6, most=1)
    shown = [{key: row[key] for key in row if key != "label"} for row in rows]
    desk.write("shown.csv", as_text(renamed(shown, NAMES[0] | {"request": "id"})))
    clicks = [{"id": n, "imp_id": row["request"]} for n, row in enumerate(rows) if row["label"]]
    logs = "shown.csv", "--clicks", desk.write("taps.csv", as_text(clicks))
    desk.init(*logs)
    assert desk.join(*logs) == expected(rows)


def test_a_placeholder_is_no_user(desk):
    rows = traffic(7, pages=200, most=1)
    crowd = [row | {"user": "a99f214a"} if n % 4 else row for n, row in enumerate(rows)]
    desk.write("log.csv", as_text(renamed(crowd, NAMES[0])))
    desk.join("log.csv")
    assert "'a99f214a' has 75% of the pages" in desk.log.text
    assert "source.anonymous" in desk.init("log.csv")
    nobody = [row | {"user": None} if n % 4 else row for n, row in enumerate(rows)]
    assert desk.join("log.csv") == expected(nobody)


def test_a_date_with_two_readings_names_the_key_and_is_not_read_until_it_is_set(desk):
    rows = [row | {"time": f"03/04/2023 10:{n:02}"} for n, row in enumerate(traffic(8, 30, 1))]
    desk.write("log.csv", as_text(rows))
    assert '"day first" or "month first"' in desk.init("log.csv")["source.time_format"]
    with pytest.raises(ClickloopError, match=r"source\.time_format"):
        desk.join("log.csv")
    settings = (desk.path / "clickloop.toml").read_text()
    desk.write(
        "clickloop.toml", settings.replace('# time_format = ""', 'time_format = "day first"')
    )
    assert desk.join("log.csv")[0]["time"] == 1_680_516_000_000


def test_two_columns_that_could_be_the_user_name_the_key(desk):
    rows = [row | {"cookie": row["user"][-1]} for row in traffic(9)]
    desk.write("log.csv", as_text(renamed(rows, NAMES[1])))
    assert "'cookie'" in desk.init("log.csv")["source.user_id"]


def test_a_german_spreadsheet(desk):
    rows = traffic(10)
    sheet = [
        {"Datum": TIMES[9](row["time"])[:10], "Uhrzeit": TIMES[9](row["time"])[11:]}
        | {key: row[key] for key in row if key != "time"}
        | {"price": f"{row['price'] * 100:,.2f} €".translate({44: 46, 46: 44})}
        | {"label": ("FALSCH", "WAHR")[row["label"]]}
        for row in rows
    ]
    desk.write("log.csv", ("sep=;\r\n" + as_text(renamed(sheet, NAMES[5]), ";")).encode("cp1252"))
    desk.init("log.csv")
    assert (desk.join("log.csv"), desk.features) == (expected(rows), FEATURES)
    assert (desk.config.source.decimal, desk.config.source.encoding) == (",", "cp1252")


def test_an_auction_is_told_from_features_of_the_same_names(desk):
    rows = [
        row | {"position": place + 1, "max_cpc": 30.0 + place, "slot": "top", "p_click": 0.125}
        for page in pages_of(traffic(11))
        for place, row in enumerate(page)
    ]
    desk.write("log.csv", as_text(rows[::-1]))
    desk.init("log.csv")
    source = desk.config.source
    assert (source.slot, source.first_slot) == ("position", 1)
    assert (source.bid, source.price, source.pctr) == ("max_cpc", "price", "p_click")
    assert desk.join("log.csv") == expected(rows)


def test_users_text_stays_text_in_the_file_and_on_the_screen(desk):
    name = 'a"b\\\x1b[2J\x7f]\n[kafka] é'
    desk.write(
        "log.jsonl", as_json([row | {name: row["colour"] + "\x1b\n"} for row in traffic(12)])
    )
    assert "\x1b" not in desk.call("init", "log.jsonl")
    assert name in desk.config.source.ad.values()
    assert desk.join("log.jsonl") == expected(traffic(12))


def test_settings_are_replaced_only_when_asked(desk):
    desk.write("log.csv", as_text(traffic(13)))
    desk.write("clickloop.toml", "# mine")
    with pytest.raises(ClickloopError, match="--force"):
        desk.call("init", "log.csv")
    assert (desk.path / "clickloop.toml").read_text() == "# mine"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", "", "no row"),
        ("log.csv", "user,ad,clicked\n", "no row"),
        ("log.txt", "one\ntwo\n", "no columns"),
        ("log.xlsx", "PK", "save it as CSV"),
        ("log.jsonl", '{"a": 0.5}\n', "could be the ad's id"),
    ],
)
def test_what_is_no_log_is_refused_and_nothing_is_written(desk, name, content, message):
    with pytest.raises(ClickloopError, match=message):
        desk.init(desk.write(name, content))
    assert not (desk.path / "clickloop.toml").exists()


def table(header, row, count=300):
    return "\n".join([header, *(row(n) for n in range(count))])


@pytest.mark.parametrize("empty", ["NA", "NaT", "-", "0000-00-00 00:00:00", "1970-01-01 00:00:00"])
def test_a_stand_in_for_no_click_is_no_click(desk, empty):
    rows = table(
        "time,ad_id,seen",
        lambda n: f"{1700000000000 + n},a{n % 7},{empty if n % 5 else '2023-11-15 10:00:00'}",
    )
    desk.write("clickloop.toml", '[source]\nrequest_id = ""\nclicked = "seen"')
    pages = desk.join(desk.write("log.csv", rows))
    assert [page["ads"][0]["clicked"] for page in pages] == [1, 0, 0, 0, 0] * 60


@pytest.mark.parametrize(
    ("header", "cells", "key"),
    [
        ("time,bidprice", lambda n: f"{1700000000000 + n},{200 + n % 9}", "source.bid"),
        ("time,Impr.", lambda n: f"{1700000000000 + n},{n % 40}", "source.clicked"),
        ("date,device", lambda n: f"2023-11-{15 + n // 100},d{n % 3}", "source.time"),
        ("time,customer_id", lambda n: f"{1700000000000 + n},c{n % 70 // 2}", "source.user_id"),
    ],
)
def test_what_may_mean_something_else_is_doubted(desk, header, cells, key):
    rows = table(f"ad_id,clicked,{header}", lambda n: f"a{n % 70},{int(n % 11 == 0)},{cells(n)}")
    assert key in desk.init(desk.write("log.csv", rows))


def test_clicks_with_users_join_pages_with_none(desk):
    desk.write(
        "shown.csv", table("request_id,time,ad_id", lambda n: f"r{n},{1700000000000 + n},a{n % 7}")
    )
    desk.write(
        "clicks.csv",
        table(
            "request_id,user_id,time,ad_id", lambda n: f"r{n},u{n},{1700000000009 + n},a{n % 7}", 30
        ),
    )
    desk.init("shown.csv", "--clicks=clicks.csv")
    assert sum(p["ads"][0]["clicked"] for p in desk.join("shown.csv", "--clicks=clicks.csv")) == 30


def test_no_member_of_an_archive_is_passed_over_and_no_rounded_id_is_used(desk):
    rows = "request_id,time,ad_id,clicked\nr1,1700000000000,a,1\n"
    for name, members in (("one.zip", ["README", "a.csv"]), ("two.zip", ["a.csv", "b.csv"])):
        with zipfile.ZipFile(desk.path / name, "w") as archive:
            for member in members:
                archive.writestr(member, rows)
    assert len(desk.join("one.zip")) == 1
    for name in ("two.zip", desk.write("log.csv.tar.gz", gzip.compress(rows.encode()))):
        with pytest.raises(ClickloopError, match="unpack it first"):
            desk.join(name)
    with pytest.raises(ClickloopError, match="rounded"):
        desk.join(desk.write("log.csv", rows.replace("r1", "1.23457E+18")))


@pytest.mark.parametrize("depth", [990, 5000, 25_000, 60_000])
@pytest.mark.parametrize("ends", [('{"a":', "}"), ("[", "]"), ('[{"a":', "}]")])
@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_a_deeply_nested_value_costs_at_most_its_own_row(desk, depth, ends, kind):
    header = "request_id", "time", "ad_id", "clicked", "device"
    rows = [(f"r{n}", 1700000000000 + n, f"a{n % 7}", n % 3 // 2, f"d{n % 4}") for n in range(60)]
    deep = ends[0] * depth + "1" + ends[1] * depth
    if kind == "csv":
        text = "".join(",".join(map(str, row)) + "\n" for row in (header, *rows))
        text = text.replace("d1", '"' + deep.replace('"', '""') + '"', 1)
    else:
        text = "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
        text = text.replace('"d1"', deep, 1)
    desk.init(name := desk.write(f"log.{kind}", text))
    joined = len(desk.join(name))
    assert joined >= 59 and joined + len(desk.rejects) == 60


def test_a_url_s_secrets_are_not_shown():
    said = "ftp://ann:pw@host/a.csv line 2, https://host/b.csv?se=1&sig=abc: gone; s3://b/day=?"
    assert (
        without_secrets(said)
        == "ftp://ann@host/a.csv line 2, https://host/b.csv: gone; s3://b/day=?"
    )
