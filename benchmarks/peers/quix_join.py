"""The join in Quix Streams: BROKERS GROUP OUTPUT STATE_FOLDER WINDOW_MS. It has its own virtualenv.

`concat` lines the two topics up by timestamp, and the state of each user holds the open pages.
Quix has no timers, so a page leaves with its user's first record after the window. An empty record
flushes a user.
"""

import sys

import msgspec
from quixstreams import Application, State
from quixstreams.state.rocksdb import RocksDBOptions

HISTORY, HISTORY_AGE = 5, 3 * 86_400_000

brokers, group, output, folder, window = *sys.argv[1:5], int(sys.argv[5])


class Ad(msgspec.Struct):
    ad_id: str
    features: msgspec.Raw


class Event(msgspec.Struct):
    request_id: str
    time: int
    ads: list[Ad] = []
    ad_id: str | None = None


encode, decode_event = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Event).decode


def visible(entries: list, time: int) -> list:
    return [entry[3:] for entry in entries if time - HISTORY_AGE <= entry[0] < time]


def join(data: bytes, state: State) -> list[bytes]:
    clicked, unclicked, pages = state.get("user") or ([], [], {})
    event = decode_event(data) if data else None
    closed = [r for r, page in pages.items() if not event or page[0] < event.time - window]
    out = [encode([request, *pages.pop(request)[2:]]) for request in closed]
    if event and event.ad_id is None and event.request_id not in pages:
        time, request = event.time, event.request_id
        ads = [[ad.ad_id, bytes(ad.features)] for ad in event.ads]
        past = visible(clicked, time), visible(unclicked, time)
        pages[request] = [time, ads, [0] * len(ads), *past, data]
        shown = [[time, request, place, *ad] for place, ad in enumerate(ads)]
        unclicked = (shown + unclicked)[:HISTORY]
    elif event and (page := pages.get(event.request_id)):
        place = next((n for n, ad in enumerate(page[1]) if ad[0] == event.ad_id), None)
        if place is not None and not page[2][place]:
            page[2][place], showing = 1, [event.request_id, place]
            unclicked = [entry for entry in unclicked if entry[1:3] != showing]
            clicked = [[event.time, *showing, *page[1][place]], *clicked][:HISTORY]
    state.set("user", (clicked, unclicked, pages))
    return out


app = Application(
    broker_address=brokers,
    consumer_group=group,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=5.0,
    state_dir=folder,
    rocksdb_options=RocksDBOptions(dumps=encode, loads=msgspec.msgpack.decode),
    producer_extra_config={"compression.type": "lz4", "linger.ms": 20},
    consumer_extra_config={"fetch.queue.backoff.ms": 20},
    loglevel="WARNING",
)
pages, clicks = (
    app.dataframe(app.topic(name, value_deserializer="bytes")) for name in ("impressions", "clicks")
)
joined = pages.concat(clicks).apply(join, stateful=True, expand=True)
joined.to_topic(app.topic(output, value_serializer="bytes"))
app.run()
