"""An event's bytes to an arrival for the join: checked, with its features hashed."""

from clickloop import events
from clickloop.ads import AdHasher
from clickloop.config import Config
from clickloop.derived import pack_derived
from clickloop.errors import BadRecord
from clickloop.features import Fields, Hasher
from clickloop.kafka_config import Encoding
from clickloop.records import encode
from stream.arrivals import Body, ClickArrival, PageArrival

_LAST_SLOT = 255  # slots below it share its position effect
_IN_ORDER = bytes(min(place, _LAST_SLOT) for place in range(events.MAX_ADS))
_UNCLICKED = [bytes(count) for count in range(events.MAX_ADS + 1)]  # shared by all open pages
_MAX_PACKED_BYTES = 2**20


class Intake:
    """Both methods raise `BadRecord` for an event that cannot be used."""

    def __init__(self, config: Config, encoding: Encoding) -> None:
        fields = Fields.of(config.features)
        self._history_age = config.join.history_age
        self._fields = str(fields)
        self._encoding = encoding
        self._hash_context = Hasher(fields.context)
        self._hash_ads = AdHasher(fields.ad, encoding)
        self._decode_page = events.Decoder(events.Impression, encoding)
        self._decode_click = events.Decoder(events.Click, encoding)

    def page(self, data: bytes) -> PageArrival:
        event = self._decode_page(data)
        time = events.event_time(event.time)
        request_id, user_id = str(event.request_id), events.user_text(event.user_id)
        ads = event.ads or []
        ad_ids, each = self._hash_ads(ads)
        slots, parts = _IN_ORDER[: len(ads)], list(each)
        for place, ad in enumerate(ads):
            if ad.slot is not None and ad.slot != place:
                slots = slots[:place] + bytes([min(ad.slot, _LAST_SLOT)]) + slots[place + 1 :]
            if values := ad.derived or ad.derived_1:
                parts[place] += pack_derived(values)
        packed = b"".join(parts)
        if len(packed) > _MAX_PACKED_BYTES:
            raise BadRecord(f"its ads' features make over {_MAX_PACKED_BYTES // 8:,} ids")
        context = self._hash_context(user_id, event.context or {})
        since = time - self._history_age
        front = encode(
            (time, request_id, user_id, self._fields, context, ad_ids, packed, slots, since)
        )
        body = Body(front[1:], encode((self._encoding, data))[1:])
        labels = _UNCLICKED[len(ads)]
        return PageArrival(time, request_id, user_id, ad_ids, each, labels, len(front), body)

    def click(self, data: bytes, origin: str) -> ClickArrival:
        event = self._decode_click(data)
        time = events.event_time(event.time)
        user_id = events.user_text(event.user_id)
        return ClickArrival(time, str(event.request_id), user_id, str(event.ad_id), data, origin)
