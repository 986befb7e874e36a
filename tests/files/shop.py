"""One small shop's traffic, and the many ways in which people would log it."""

import csv
import io
import json
import random
from datetime import UTC, datetime

import pyarrow
import pyarrow.parquet

from tests.support.reference import reference_join
from tests.support.traffic import MINUTE

START = 1_700_000_000_000
COLOURS = ("red", "blå", "grün", "noir")

NAMES = [
    dict(zip(("request", "user", "time", "ad", "label"), names.split(","), strict=True))
    for names in (
        "request_id,user_id,time,ad_id,clicked",
        "Impression ID,Visitor,Date,Creative,Click",
        "auctionId,cookieId,eventTs,bannerId,isClick",
        "SearchID,UID,logged_at,item,y",
        "pv_id,hashed_device_id,ts,sku,label",
        "Anfrage-Nr,Kunde,Zeit,Anzeige,Geklickt",
    )
]


def _spelled(pattern):
    return lambda time: datetime.fromtimestamp(time / 1000, UTC).strftime(pattern)


TIMES = [
    int,
    lambda time: time // 1000,
    lambda time: time / 1000,
    lambda time: time * 10**6,
    lambda time: time / 86_400_000 + 25_569,
    *map(_spelled, ("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S", "%Y%m%d%H%M%S", "%y%m%d%H%M%S")),
    *map(_spelled, ("%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y %H:%M:%S")),
    *map(_spelled, ("%d/%b/%Y:%H:%M:%S +0000", "%Y/%m/%d %H:%M:%S UTC")),
]


def traffic(seed, pages=60, most=3):
    """Rows, one for each shown ad."""
    draw, rows, time = random.Random(seed), [], START
    for page in range(pages):
        time += 1000 * draw.randint(1, 900)
        shared = {
            "request": f"{draw.getrandbits(40):x}x{page}",
            "user": str(10**19 + draw.randrange(15)),
            "time": time,
            "device": draw.choice(("ios", "android", "desktop")),
        }
        for ad in draw.sample(range(12), draw.randint(1, most)):
            own = {"ad": f"{ad + 2:03}", "colour": COLOURS[ad % 4], "price": 1.5 * ad + 0.25}
            rows.append(shared | own | {"label": int(draw.random() < 0.25)})
    return rows


def pages_of(rows):
    pages = {}
    for row in rows:
        pages.setdefault(row["request"], []).append(row)
    return list(pages.values())


def expected(rows, **settings):
    def ids(row):
        return {"request_id": row["request"], "user_id": row["user"], "time": row["time"]}

    pages = [ids(p[0]) | {"ads": [{"ad_id": row["ad"]} for row in p]} for p in pages_of(rows)]
    clicks = [ids(row) | {"ad_id": row["ad"]} for row in rows if row["label"]]
    return reference_join(pages, clicks, 10 * MINUTE, **settings)


def renamed(rows, names, spell=lambda time: time):
    return [
        {
            names.get(key, key): spell(value) if key == "time" else value
            for key, value in row.items()
        }
        for row in rows
    ]


def as_text(rows, delimiter=",", header=True):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=delimiter)
    if header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_json(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data := io.BytesIO())
    return data.getvalue()
