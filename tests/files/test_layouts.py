"""Rows made up in the layouts of published logs, read by `examples/` and by `init`."""

import random
from pathlib import Path

import pytest

from tests.files.shop import as_text

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = 300


def avazu(draw):
    def code(values):
        return f"{random.Random(draw.randrange(values)).getrandbits(32):08x}"

    def row(number):
        ad = draw.randrange(25)
        places = (f"{a}_{b}" for a in ("site", "app") for b in ("id", "domain", "category"))
        return {
            "id": 10**19 + draw.getrandbits(60),
            "click": int(number % 5 == 0),
            "hour": 14102100 + number // 100,
            "C1": draw.choice((1005, 1002)),
            "banner_pos": draw.randrange(2),
            **{name: code(9) for name in places},
            "device_id": code(40) if number % 6 == 0 else "a99f214a",
            **{"device_ip": code(100), "device_model": code(20)},
            **{"device_type": draw.randrange(2), "device_conn_type": draw.randrange(3)},
            **{"C14": 15700 + ad, "C15": 320 - ad % 2 * 20, "C16": 50 + ad % 2 * 200},
            **{"C17": 1722 + ad // 2, "C18": ad % 4, "C19": 35 + ad % 5},
            **{"C20": draw.choice((-1, 100084)), "C21": 79 + ad % 7},
        }

    return as_text([row(number) for number in range(ROWS)])


def criteo(draw):
    def row(number):
        counts = [draw.choice(("", -1, 0, int(draw.paretovariate(0.5)))) for _ in range(13)]
        codes = [f"{draw.randrange(9)}e{10**5 + n}" * (n < 2 or number % 4 > 0) for n in range(26)]
        return dict(enumerate([int(number % 5 == 0), *counts, *codes]))

    return as_text([row(number) for number in range(ROWS)], "\t", header=False)


def ipinyou(draw, kind):
    def row(number):
        own = random.Random(number)
        cells = [f"{own.getrandbits(128):x}", f"2013060612{number % 60:02}0{kind}123", kind]
        cells += [f"Vh{own.randrange(90)}", '"Mozilla/4.0 (MSIE; 8', "118.81.37.*", 15, 16, 1]
        cells += ["trqRT", "2f22", "null", "mm_1", 300, 250, 0, 1, 5, f"d88{own.randrange(9)}"]
        return dict(
            enumerate([*cells, 227, 119, "d29e", 3358, draw.choice(("null", "13866,10063"))])
        )

    rows = [row(number) for number in range(ROWS) if kind == 1 or number % 5 == 0]
    return "".join("\t".join(map(str, row.values())) + "\n" for row in rows)


def logs(desk, name):
    draw = random.Random(0)
    if name == "ipinyou":
        desk.write("logs/imp.20130606.txt", ipinyou(draw, 1))
        desk.write("logs/clk.20130606.txt", ipinyou(draw, 2))
    else:
        desk.write("logs/train", {"avazu": avazu, "criteo": criteo}[name](draw))
    return "logs"


@pytest.mark.parametrize("name", ["avazu", "criteo", "ipinyou"])
def test_the_example_and_init_both_read_every_row(desk, name):
    desk.write("clickloop.toml", (EXAMPLES / name / "clickloop.toml").read_text())
    kinds, known = desk.features, desk.join(logs(desk, name))
    assert (len(known), sum(page["ads"][0]["clicked"] for page in known)) == (ROWS, ROWS / 5)
    assert not desk.rejects
    desk.init("logs")
    guessed = desk.join("logs")
    if name == "ipinyou":  # its example knows the time zone
        known = [page | {"time": page["time"] + 8 * 3_600_000} for page in known]
    assert guessed == known
    if name != "ipinyou":
        assert desk.features == {feature.lower(): kind for feature, kind in kinds.items()}
    if name == "avazu":
        assert known[0]["time"] == 1_413_849_600_000
        assert sum(page["user_id"] is not None for page in known) == ROWS / 6


def test_minds_ids_carry_their_labels(desk):
    rows = [
        f"{n}\tU{n % 3}\t11/{13 + n}/2019 9:05:58 AM\tN1 N2 N{n}\tN5-0 N{n + 6}-1" for n in range(9)
    ]
    desk.init(desk.write("behaviors.tsv", "\n".join(rows)))
    first = desk.join("behaviors.tsv")[0]
    assert first["ads"] == [{"ad_id": "N5", "clicked": 0}, {"ad_id": "N6", "clicked": 1}]
    assert (first["user_id"], first["time"]) == ("U0", 1_573_635_958_000)
    assert desk.features == {"history": "set"}
