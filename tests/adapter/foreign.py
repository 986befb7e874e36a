"""Another team's topics: a record for each ad, under other names, and clicks with no user."""

import json
import random

import msgpack

from tests.support.traffic import MINUTE, click, page

SETTINGS = """
[adapter]
impressions = "{prefix}-shown"
clicks = "{prefix}-taps"

[source]
request_id = "serp"
user_id = "visitor.id"
time = "at"
ad_id = "creative"
slot = "position"

[source.clicks]
time = "tapped"
"""


def traffic(seed, count, gap=400):
    """Pages and clicks as the join takes them. Some clicks are early, and some repeat."""
    draw, pages, clicks, time = random.Random(seed), [], [], 20 * MINUTE
    for number in range(count):
        time += gap * draw.choice([0, 1, 2])
        user, ads = draw.choice([None, *range(30)]), draw.sample(range(50), draw.randint(1, 4))
        pages.append(page(f"r{number}", user, time, *ads))
        for ad in ads:
            while draw.random() < 0.15:
                delay = draw.choice([0, 1, 3000, -2000, -MINUTE, 5 * MINUTE, 10 * MINUTE])
                clicks.append(click(f"r{number}", user, time + delay, ad))
    return pages, clicks


def records(pages, clicks, counts, seed=0, disorder=4000):
    """(written, kind, partition, bytes) in order of writing, in partitions drawn at random."""
    draw, rows = random.Random(seed), []
    for each in pages:
        for slot, ad in enumerate(each["ads"]):
            time = each["time"] + slot * draw.randrange(3000)
            row = {"serp": each["request_id"], "visitor": {"id": each["user_id"]}, "at": time}
            row |= {"creative": ad["ad_id"], "position": slot}
            rows += [(time, 0, row)] * (2 if draw.random() < 0.02 else 1)
    for each in clicks:
        row = {"serp": each["request_id"], "creative": each["ad_id"], "tapped": each["time"]}
        rows.append((each["time"], 1, row))
    return sorted(
        (
            time + draw.randrange(disorder),
            kind,
            draw.randrange(counts[kind]),
            msgpack.packb(row) if draw.random() < 0.5 else json.dumps(row).encode(),
        )
        for time, kind, row in rows
    )


def check_events(sent_pages, sent_clicks, pages, clicks):
    """Each page whole and once, and each click once with its page's user."""

    def outline(event, *more):
        return event["request_id"], str(event["user_id"]), *more

    def page_outline(event):
        return outline(event, event["time"], [str(ad["ad_id"]) for ad in event["ads"]])

    shown = {event["request_id"]: event["time"] for event in pages}
    assert sorted(map(page_outline, sent_pages)) == sorted(map(page_outline, pages))
    assert sorted(outline(c, c["time"], c["ad_id"]) for c in sent_clicks) == sorted(
        outline(c, max(c["time"], shown[c["request_id"]]), str(c["ad_id"])) for c in clicks
    )
