"""Which columns say how an ad fared in its auction."""

import re
from collections.abc import Sequence

from stream.guess import names
from stream.guess.column import ranked
from stream.guess.leaks import gives_away
from stream.guess.numbers import numbers_of
from stream.guess.roles import Roles

_LIMITS = dict.fromkeys(("bid", "price", "floor", "budget"), 1e15) | {"slot": 255}
_LIMITS |= dict.fromkeys(("pctr", "shadow_pctr", "propensity"), 1)


def guess_auction(roles: Roles, labels: Sequence[bool]) -> None:
    draft = roles.draft
    for role, limit in _LIMITS.items():
        if role in ("price", "floor", "budget") and "bid" not in roles.taken:
            continue  # with no auction, a price is the product's
        for column in ranked(roles.free(True), role):
            numbers = numbers_of(column)
            if (
                not numbers
                or column.name.startswith("features.")
                or (column.rank(role) or 0) >= 100
            ):
                continue
            if names.is_id(column.name) or min(numbers) < 0 or max(numbers) > limit:
                continue
            if role == "slot" and not (min(numbers) <= 1 and all(map(float.is_integer, numbers))):
                continue
            if role == "price" and (
                gives_away(roles.shape.of_ads(column), labels)
                or sum(numbers) / len(numbers) > 1.5 * max(numbers_of(roles.taken["bid"]) or [0])
            ):
                continue
            roles.take(role, column)
            if role == "slot" and min(numbers) == 1:
                draft.set("source.first_slot", 1, "what the top slot is called")
            if role == "bid" and not re.search("cpc|click", column.words) and column.words != "bid":
                doubt = f"took {column.name!r} for a bid per click: if it is per thousand"
                draft.doubt("source.bid", f'{doubt} impressions, set this to ""')
            if column.words in ("score", "prediction"):
                draft.doubt("source.pctr", f"took {column.name!r} for the chance of a click")
            break
    for column in ranked(roles.free(True), "campaign")[:1]:
        if column.could_be_id and "bid" in roles.taken:
            roles.take("campaign", column)
