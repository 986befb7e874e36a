"""Events for tests: written out, or drawn at random with all the awkward cases in."""

import json
import random

from clickloop.events import CLICKS, PAGES
from stream.files.file_join import FileJoin
from stream.files.logs import Event

T0 = 1_700_000_000_000
MINUTE = 60_000


def page(request_id, user_id, time, *ad_ids, **more):
    ads = [{"ad_id": ad_id} for ad_id in ad_ids]
    return {"request_id": request_id, "user_id": user_id, "time": T0 + time, "ads": ads, **more}


def click(request_id, user_id, time, ad_id):
    return {"request_id": request_id, "user_id": user_id, "time": T0 + time, "ad_id": ad_id}


def random_events(seed, count, window=10 * MINUTE, gap=1000, users=20):
    """Pages and clicks, with ties, repeats, strays, and clicks that are early, late or both."""
    draw, pages, clicks, time = random.Random(seed), [], [], 2 * window
    for number in range(count):
        time += gap * draw.choice([0, 1, 1, 2])
        user = draw.choice([None, *range(users)])
        request = f"{draw.randrange(10)}-{number}"
        ads = draw.sample(range(30), draw.choice([0, 1, 2, 3, 3, 7]))
        pages.append(page(request, user, time, *ads))
        if draw.random() < 0.05:
            pages.append(page(request, user, time + draw.choice([1, gap, window]), 99))
        for ad in [*ads, 77]:
            while draw.random() < 0.15:
                delays = [0, 1, gap, 3 * gap, -gap, window // 2, window, -window, window + 1]
                clicks.append(click(request, user, time + draw.choice(delays), ad))
        if draw.random() < 0.02:
            clicks.append(click("no such page", user, time, 1))
    return pages, clicks


def interleaved(pages, clicks, disorder=0, seed=0):
    """(kind, event) in order of time, give or take `disorder`."""
    draw = random.Random(seed)
    events = [(PAGES, event) for event in pages] + [(CLICKS, event) for event in clicks]
    return sorted(events, key=lambda item: item[1]["time"] + draw.uniform(0, disorder))


def last_time(pages, clicks):
    return max(event["time"] for event in pages + clicks)


def joined(config, pages, clicks):
    """The records that the join makes of them."""
    events = [
        Event(event["time"], kind, "", json.dumps(event).encode())
        for kind, event in interleaved(pages, list(clicks))
    ]
    return [auction.page for auction in FileJoin(config, lambda _: None).run(events)]
