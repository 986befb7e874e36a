"""The join benchmark's traffic: 1 KB pages in order of time, a millisecond apart."""

import random
import time

import msgspec

from clickloop.kafka import Kafka

SETTINGS = """
[features.context]
query = "text"
device = "category"
country = "category"
site = "category"
age = "number"

[features.ad]
category = "category"
advertiser = "category"
format = "category"
price = "number"
"""

_SHOWN, _LOSERS, _ADS = 3, 5, 20_000
_CLICK_EVERY = 7  # pages
_CLICK_DELAY = 4000  # pages, and so milliseconds


def send_pages(kafka: Kafka, count: int, users: int, live: bool = False) -> int:
    """With as many users as pages, each page has a new one. Returns the time of the last event.

    `live` events are sent as their times come, and the others at once, as a backlog.
    """
    draw, encode, producer = random.Random(0), msgspec.msgpack.Encoder().encode, kafka.producer()
    words = [f"word{n}" for n in range(2000)]
    queries = [" ".join(draw.sample(words, draw.randint(1, 3))) for _ in range(20_000)]
    features = [
        {
            "category": f"cat{draw.randrange(200)}",
            "advertiser": f"adv{draw.randrange(3000)}",
            "format": draw.choice(["text", "image", "video"]),
            "price": draw.randrange(500),
        }
        for _ in range(_ADS)
    ]
    offers = []
    for n in range(10 * _ADS):
        ad = {"ad_id": f"ad{n % _ADS}", "features": features[n % _ADS], "bid": draw.random()}
        offers.append((ad["ad_id"], msgspec.Raw(encode(ad | {"pctr": draw.random()}))))
    start = time.time_ns() // 10**6 - (0 if live else count + _CLICK_DELAY)
    clicks: dict[int, dict[str, object]] = {}

    def send(topic: str, event: dict[str, object]) -> None:
        while True:
            try:
                producer.produce(topic, encode(event), str(event["user_id"]), timestamp=start + n)
                return
            except BufferError:
                producer.poll(0.05)

    for n in range(count + _CLICK_DELAY):
        if live:
            time.sleep(max(0, (start + n) / 1000 - time.time()))
        if n < count:
            ids = {
                "request_id": f"r{n}",
                "user_id": f"u{n if users >= count else draw.randrange(users)}",
            }
            ads = draw.choices(offers, k=_SHOWN + _LOSERS)
            context = {
                "query": draw.choice(queries),
                "device": draw.choice(["ios", "android", "desktop"]),
                "country": f"c{n % 50}",
                "site": f"site{draw.randrange(1000)}.example",
                "age": 18 + n % 60,
            }
            page = {"time": start + n, "context": context, "ads": [ad for _, ad in ads[:_SHOWN]]}
            send(kafka.inputs[0], ids | page | {"candidates": [ad for _, ad in ads[_SHOWN:]]})
            if n % _CLICK_EVERY == 0:
                clicks[n + _CLICK_DELAY] = ids | {"ad_id": ads[n % _SHOWN][0]}
        # The peers have no rule for a user's page and click in one millisecond.
        if (click := clicks.pop(n, None)) and (users == 1 or click["user_id"] != ids["user_id"]):
            send(kafka.inputs[1], click | {"time": start + n})
    producer.flush()
    return start + n
