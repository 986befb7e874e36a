"""An event's bytes to an arrival for the join: checked, with its features hashed."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from clickloop import events
from clickloop.ads import AdHasher
from clickloop.config import Config
from clickloop.derived import pack_derived
from clickloop.errors import BadRecord
from clickloop.features import Fields
from clickloop.history import NO_HISTORY
from clickloop.kafka_config import Encoding
from clickloop.records import Auction, Page
from clickloop.sifting import sift
from stream.arrivals import Arrival, ClickArrival, PageArrival

_LAST_SLOT = 255  # slots below it share its position effect
_SLOTS = bytes(min(place, _LAST_SLOT) for place in range(events.MAX_ADS))
_IN_ORDER = [_SLOTS[:count] for count in range(events.MAX_ADS + 1)]
_UNCLICKED = [bytes(count) for count in range(events.MAX_ADS + 1)]  # shared by all open pages
_MAX_PACKED_BYTES = 2**20
_CHUNK = 25  # pages that are taken through each step together


class Intake:
    def __init__(self, config: Config, encoding: Encoding, ads: type[AdHasher] = AdHasher) -> None:
        fields = Fields.of(config.features)
        self._history_age = config.join.history_age
        self._fields = str(fields)
        self._encoding = encoding
        self._hash_context = ads.hasher(fields.context)
        self._hash_ads = ads(fields.ad, encoding)
        self._decode_page = events.Decoder(events.Impression, encoding)
        self._decode_click = events.Decoder(events.Click, encoding)

    def page(self, data: bytes) -> PageArrival:
        """Raises `BadRecord` if it cannot be used."""
        return self.pages((data,))[0]

    def sift(
        self, kind: int, records: Sequence[bytes], origin: Callable[[int], str]
    ) -> list[Arrival | str]:
        """For each record, its arrival or what is wrong with it. `origin` is given a place."""
        sifted: list[Arrival | str] = []
        if kind == events.PAGES:
            for start in range(0, len(records), _CHUNK):
                pages = sift(self.pages, records[start : start + _CHUNK])
                sifted += [str(own) if isinstance(own, Exception) else own for own in pages]
            return sifted
        for place, data in enumerate(records):
            try:
                sifted.append(self._click(data, origin(place)))
            except BadRecord as error:
                sifted.append(str(error))
        return sifted

    def pages(self, records: Sequence[bytes]) -> list[PageArrival]:
        """Each step takes all the pages: in short loops, the waits for memory overlap."""
        pages = self._decode_page.many(records)
        times = events.event_times([page.time for page in pages])
        users = [events.user_text(page.user_id) for page in pages]
        shown = [page.ads or [] for page in pages]
        ads = list(chain.from_iterable(shown))
        ad_ids, hashed = self._hash_ads(ads)
        contexts = self._hash_context.many(users, [page.context or {} for page in pages])
        plain = not [ad for ad in ads if ad.slot is not None or ad.derived or ad.derived_1]
        fields, age, encoding = self._fields, self._history_age, self._encoding
        arrivals, end = [], 0
        rows = zip(records, pages, times, users, contexts, shown, strict=True)
        for data, event, time, user_id, context, own in rows:
            count, request_id = len(own), str(event.request_id)
            span = slice(end, end := end + count)
            names: Any = ad_ids[span]
            each = hashed[span]
            packed, slots = (b"".join(each), _IN_ORDER[count]) if plain else _as_served(own, each)
            if len(packed) > _MAX_PACKED_BYTES:
                raise BadRecord(f"its ads' features make over {_MAX_PACKED_BYTES // 8:,} ids")
            page = Page(
                time, request_id, user_id, fields, context, names, packed, slots, time - age,
                NO_HISTORY, b"", True, 0,
            )  # fmt: skip
            size = len(data) + len(fields) + len(context) + len(packed)
            body, labels = Auction(page, encoding, data), _UNCLICKED[count]
            arrivals.append(PageArrival(time, request_id, user_id, names, each, labels, size, body))
        return arrivals

    def _click(self, data: bytes, origin: str) -> ClickArrival:
        event = self._decode_click(data)
        time = events.event_time(event.time)
        user_id = events.user_text(event.user_id)
        return ClickArrival(time, str(event.request_id), user_id, str(event.ad_id), data, origin)


def _as_served(ads: list[events.Ad], hashed: Sequence[bytes]) -> tuple[bytes, bytes]:
    """Packed ids and slots, for ads that may state their slots or their derived features."""
    parts, slots = list(hashed), bytearray(_IN_ORDER[len(ads)])
    for place, ad in enumerate(ads):
        if ad.slot is not None:
            slots[place] = min(ad.slot, _LAST_SLOT)
        if values := ad.derived or ad.derived_1:
            parts[place] += pack_derived(values)
    return b"".join(parts), bytes(slots)
