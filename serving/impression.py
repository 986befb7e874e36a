"""A ranked page as an impression, with all that replay needs to give the same page again."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import msgspec

from clickloop.errors import BadRecord
from clickloop.events import MAX_RECORD_BYTES, NO_FEATURES, Bidder, Served
from clickloop.kafka_config import Encoding
from serving.messages import Bid, RankedPage
from serving.sale import Sale, in_order

_ENCODE = {"json": msgspec.json.Encoder().encode, "msgpack": msgspec.msgpack.Encoder().encode}
_DECODE = {"json": msgspec.json.Decoder().decode, "msgpack": msgspec.msgpack.Decoder().decode}


class TooLarge(BadRecord):
    """The join would reject it."""


def bidders(
    ads: Sequence[Bid], sale: Sale, derived: list[list[int]] | None, contested: bool
) -> tuple[list[Any], list[Any]]:
    """The ads that are shown, top first, and the rest.

    A request's own scores are logged as shadows: always so, if a canary has `contested` them.
    """
    slots, prices, pctrs = sale.placement
    earlier = list(map(list, zip(*(own.tolist() for own in sale.passes[:-1]), strict=True)))
    values, shown = derived or repeat(None), in_order(slots)
    logged = [
        Bidder(
            ad.ad_id,
            ad.features or NO_FEATURES,
            None,
            ad.bid,
            None,
            ad.floor,
            pctr,
            own,
            None,
            ad.pctr if ad.shadow_pctr is None or contested else ad.shadow_pctr,
            before,
            ad.campaign,
            ad.budget,
        )
        for ad, pctr, own, before in zip(
            ads, pctrs.tolist(), values, earlier or repeat(None), strict=False
        )
    ]
    for place, k in enumerate(shown):
        ad = logged[k]
        ad.slot, ad.price = slots.item(k), prices.item(k)
        ad.earlier_pctrs = (ad.earlier_pctrs or [])[:place] or None
        if sale.propensities is not None:
            ad.propensity = sale.propensities.item(k)
    return [logged[k] for k in shown], [ad for ad in logged if ad.slot is None]


def encode(
    page: RankedPage,
    context: dict[str, Any],
    shown: list[Any],
    lost: list[Any],
    sale: Sale,
    given: Encoding,
    wire: Encoding,
) -> bytes:
    """The ads' features are still encoded as they were `given`."""
    if given != wire:
        unpack_features(shown + lost, given)
    event = {
        "request_id": page.request_id,
        "user_id": page.user_id,
        "time": page.time,
        "context": context,
        "ads": shown,
        "candidates": lost,
        "model": page.model,
        "served/1": Served(sale.settings),
    }
    data = pack(event, wire)
    if len(data) > MAX_RECORD_BYTES:
        raise TooLarge(
            f"candidates and context would be logged as {len(data):,} bytes, "
            f"and the limit is {MAX_RECORD_BYTES:,}"
        )
    return data


def unpack_features(ads: Sequence[Any], encoding: Encoding) -> None:
    """In place, so that they can be written in the other encoding."""
    decode = _DECODE[encoding]
    try:
        for ad in ads:
            ad.features = decode(ad.features) if ad.features else None
    except (ValueError, TypeError, RecursionError) as error:
        raise BadRecord(f"the features of ad {ad.ad_id!r:.60}: {error}") from None


def pack(value: object, encoding: Encoding) -> bytes:
    try:
        return _ENCODE[encoding](value)
    except OverflowError:
        raise BadRecord("context or features hold a number over 64 bits: send it as text") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise BadRecord(f"context or features cannot be written as {encoding}: {error}") from None
