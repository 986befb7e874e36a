"""Features that are hashed as they are read make the pages that their values make."""

import csv
import json
import random
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from clickloop.config import Config, FeaturesConfig
from stream.files.file_join import FileJoin
from stream.files.logs import Logs, SortedLogs

TIME = 1_700_000_000_000
KINDS = ["category"] * 4 + ["number"] * 4
CONTEXT = {f"c{n}": kind for n, kind in enumerate([*KINDS, "set", "set"])}
AD = {f"a{n}": kind for n, kind in enumerate([*KINDS, "number", "category"])}
CONFIG = Config(features=FeaturesConfig(CONTEXT, AD))
ODD = [None, "", "NA", "TRUE", True, 1, 1.0, "1.0", -0.0, "1e999", "5%", "a|b", "[a, b]", 2**70]
ODD += ["no number", [], [1, "x"], {"a": 1}]


def rows(seed):
    """Of pages with two ads, some with no slot that an ad could have."""
    draw = random.Random(seed)
    for n in range(1500):
        odd = 0.03 if n < 700 else 0.0003
        row = {"request_id": n // 2, "user_id": n // 2 % 9, "time": TIME + n, "ad_id": n % 7}
        row |= {"clicked": int(draw.random() < 0.2), "slot": -1 if n % 400 == 9 else n % 2}
        yield row | {
            name: draw.choice(ODD) if draw.random() < odd else draw.randint(0, 40)
            for name in (*CONTEXT, *AD)
        }


def as_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def as_json(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))


def as_parquet(path, rows):
    """With decimals, which equal whole numbers and are not written as they are."""
    columns = {key: [str(row[key]) for row in rows] for key in rows[0]}
    columns["a0"] = [Decimal(n % 3).quantize(Decimal("0.1")) for n in range(len(rows))]
    columns["c0"] = [[0.5, 1.0, float("inf"), float("nan")][n % 4] for n in range(len(rows))]
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def joined(path, hashed):
    rejects = []
    logs = SortedLogs(CONFIG, Logs([str(path)], hashed=hashed), rejects.append)
    auctions = list(FileJoin(CONFIG, rejects.append).run(logs))
    count = sum(b"clickloop/hashed" in auction.impression for auction in auctions)
    return count, [own.page for own in auctions], [(own.origin, own.reason) for own in rejects]


@pytest.mark.parametrize("write", [as_csv, as_json, as_parquet])
@pytest.mark.parametrize("seed", range(3))
def test_pages_and_rejects_are_the_same(tmp_path, write, seed):
    write(path := tmp_path / "log", list(rows(seed)))
    (count, *hashed), (none, *plain) = joined(path, True), joined(path, False)
    assert hashed == plain and all(plain)
    assert none == 0 < count


def test_a_row_that_is_too_large_for_an_event_is_rejected_all_the_same(tmp_path):
    first, second = list(rows(0))[-2:]
    as_csv(path := tmp_path / "log", [first, second | dict.fromkeys(("a0", "a1"), "x" * 600_000)])
    ((origin, reason),) = joined(path, True)[2]
    assert origin.endswith("line 3") and "over the limit" in reason


@pytest.mark.parametrize("ids", ["AAAA", "not base 64", 7, None])
def test_a_log_that_claims_to_be_hashed_and_is_not_is_rejected(tmp_path, ids):
    claim, page = {"clickloop/hashed": ids}, {"request_id": 1, "time": TIME}
    pages = page | {"context": claim}, page | {"ads": [{"ad_id": 1, "features": claim}]}
    as_json(path := tmp_path / "log", pages)
    _, used, rejects = joined(path, True)
    assert not used and ["clickloop/hashed" in reason for _, reason in rejects] == [True, True]
