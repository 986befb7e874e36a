"""Which of the remaining columns are features, of what kind, and of the request or of the ad."""

import re
from collections.abc import Sequence

from clickloop.config import FeatureKind
from stream.files.lookup import column_key
from stream.guess import names
from stream.guess.column import Column
from stream.guess.draft import Draft, Use
from stream.guess.kinds import guess_kind, set_separator
from stream.guess.leaks import gives_away, named_for_afterwards
from stream.guess.numbers import guess_decimal
from stream.guess.request import counts_rows
from stream.guess.roles import Roles
from stream.guess.times import spelling

_MOST = 50  # MemoNet crosses every pair
_LONGEST_SET = 600
_LOGGED = re.compile(r"model|earlier_pctrs|derived.*|auction\..*|settings\..*|canary")
_AMOUNTS = ("bid", "price", "floor", "budget", "pctr", "shadow_pctr", "propensity")


def guess_features(roles: Roles, labels: Sequence[bool]) -> None:
    shape, draft, kinds = roles.shape, roles.draft, {}
    # Events that need no mapping have their features in a map of their own.
    campaign = [roles.taken["campaign"]] if "campaign" in roles.taken and not shape.ads else []
    free = roles.free() + campaign
    in_text = {c.name for c in (*free, *roles.taken.values())} & shape.in_text
    separator = shape.separator if in_text else next(filter(None, map(set_separator, free)), None)
    for column in free:
        kind = guess_kind(column, separator, free)
        if reason := _reason_to_leave(column, kind, roles, labels):
            if column not in campaign:
                draft.left_out.append(Use(column.name, reason, column.example))
        else:
            kinds[column] = kind
    dullest = sorted(
        kinds, key=lambda c: max(*c.counts.values(), c.texts.count(None)) / len(c.texts)
    )
    for column in dullest[_MOST:]:
        del kinds[column]
        reason = f"it varies less than the {_MOST} features that were kept"
        draft.left_out.append(Use(column.name, reason, column.example))
    for column, kind in kinds.items():
        _add(column, kind, _side(column, roles), draft)

    if lists := [c.name for c in (*roles.taken.values(), *kinds) if c.name in in_text]:
        draft.set("source.lists", lists, "each cell of these holds a list")
    if separator not in (None, ","):
        draft.set("source.list_separator", separator, "between the items of a list or a set")
    numbers = [c for c, kind in kinds.items() if kind == "number"]
    numbers += [roles.taken[role] for role in _AMOUNTS if role in roles.taken]
    dialect = roles.sample.dialect
    guess_decimal(numbers, "," if dialect and dialect.delimiter == ";" else ".", draft)


def _add(column: Column, kind: FeatureKind, side: str, draft: Draft) -> None:
    """The events' own `context` and `features` maps need no mapping."""
    own = column.name.removeprefix("context." if side == "context" else "features.")
    name = re.sub(r"\W+", "_", column_key(own)).strip("_") or "feature"
    while name in ("user_id", "ad_id", "slot") or draft.get(f"features.{side}.{name}"):
        name += "_2"
    example = f"as in {column.example}"
    draft.set(f"features.{side}.{name}", kind, example)
    as_sent = own != column.name and own == name and (kind != "set" or column.is_list)
    if name != column_key(column.name) and not as_sent:
        draft.set(f"source.{side}.{name}", column.name)
    draft.uses.append(Use(column.name, f"{side} feature: {kind}", column.example))


def _reason_to_leave(column: Column, kind: str, roles: Roles, labels: Sequence[bool]) -> str | None:
    shape, words = roles.shape, column.words
    if named_for_afterwards(words):
        return "by its name, it is known only afterwards and would give the label away"
    if not column.counts:
        return "it is empty"
    if gives_away(shape.of_ads(column), labels):
        return "it gives the label away"
    if roles.taken.get("ads") and _LOGGED.fullmatch(column.name):
        return "it is the server's record of its auction"
    if column.holds_maps or any(isinstance(value, dict) for value in column.some):
        return "it holds maps"
    if kind == "set":
        lists = [value for value in column.some if isinstance(value, list)]
        if any(isinstance(item, float | list) for items in lists for item in items):
            return "it lists numbers or lists"
        sizes = (len(v) if isinstance(v, list) else len(str(v)) // 5 for v in column.values)
        return "its lists are too long" if max(sizes) > _LONGEST_SET else None
    if names.ROW_ID.fullmatch(words) or (words == "column 1" and column.distinct == 1):
        return "it numbers the rows"
    if counts_rows(column):
        return "it numbers the rows"
    if (found := spelling(column)) and not found.origin:
        return "it is a time"
    if kind == "category" and names.SESSION.search(words) and names.is_id(column.name):
        return "it names a session, which will not come again"
    request = roles.taken.get("request_id")
    pages = len(request.counts) if request and not column.per_ad else len(column.values)
    constant = not request or column.per_ad or (column.depends_on(request.texts) or 0) > 0.99
    unique = column.distinct > 0.95 or (constant and len(column.counts) > 0.95 * pages)
    if kind == "category" and unique and len(column.counts) >= 20:
        return "it is an id: hardly any value comes twice"
    if len(column.counts) == 1 == column.filled and roles.sample.whole and len(column.values) >= 50:
        return "it never changes"
    return None


def _side(column: Column, roles: Roles) -> str:
    if roles.shape.listed:
        return "ad" if column.per_ad else "context"
    if column.name.startswith(("context.", "features.")):
        return "context" if column.name.startswith("context.") else "ad"
    request = roles.taken.get("request_id")
    on_pages = column.depends_on(request.texts) if request else None
    # Where hardly any request comes twice, those that do may be faults in the log.
    stray = request and request.distinct > 0.98 and names.NOT_THE_AD.search(column.words)
    if on_pages is not None and on_pages < 1 and not stray:
        return "ad"
    if request and request.distinct < 0.8:
        return "context"
    of_ads = column.depends_on(roles.taken["ad_id"].texts) or 0
    varied = max(column.counts.values()) < 0.9 * len(column.values)
    named = names.OF_THE_AD.search(column.words) and "user" not in column.words
    return "ad" if named or (of_ads > 0.98 and varied) else "context"
