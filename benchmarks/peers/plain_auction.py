"""The auction as a plain loop over requests, written from its rules alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from clickloop.config import AuctionConfig


class Offer(NamedTuple):
    number: int  # in order of ad_id
    bid: float
    floor: float
    pctr: float
    account: object = None  # its campaign and day
    budget: float = float("inf")


class Shown(NamedTuple):
    number: int
    slot: int
    price: float
    rate: float


def pages(
    config: AuctionConfig,
    requests: Sequence[Sequence[Offer]],
    click_rate: Callable[[int, int, int], float],
) -> Iterator[Shown]:
    """`click_rate` is given an offer's number, its slot, and the number of its page's top offer."""
    spend: dict[object, float] = defaultdict(float)
    for offers in requests:
        ranked = []
        for offer in offers:
            weight = offer.pctr**config.squash
            score = offer.bid * weight
            affordable = spend[offer.account] < offer.budget
            if score >= config.reserve and offer.bid >= offer.floor and affordable:
                ranked.append((-score, offer.number, weight, offer))
        ranked.sort()
        slot = 0
        for place, (negated, number, weight, offer) in enumerate(ranked):
            if -negated < config.mainline_reserve:
                slot = max(slot, config.mainline_slots)
            if slot >= config.mainline_slots + config.sidebar_slots:
                break
            to_beat = max(-ranked[place + 1][0] if place + 1 < len(ranked) else 0, config.reserve)
            if slot < config.mainline_slots:
                to_beat = max(to_beat, config.mainline_reserve)
            price = max(to_beat / weight if to_beat else 0, offer.floor)
            rate = click_rate(number, slot, ranked[0][1])
            spend[offer.account] += rate * price
            yield Shown(number, slot, price, rate)
            slot += 1
