"""Which column ties the ads of a page together, and a click to its page."""

import itertools
from collections.abc import Sequence

from stream.guess import names
from stream.guess.column import Column, ranked
from stream.guess.roles import Roles

_PAGE_SPAN = 600_000  # ms, between the rows of one request


def guess_request(roles: Roles, clicks: Sequence[Column]) -> None:
    if found := _requests(roles.free(False), roles.taken.get("user_id"), roles.times, clicks):
        roles.take("request_id", found[0], [c for c in found if c.distinct < found[0].distinct])
        return
    roles.draft.set("source.request_id", "", "none: each row is a page")
    if clicks:
        roles.draft.doubt("source.request_id", "no column ties clicks to pages: name the one")


def _requests(
    columns: Sequence[Column],
    user: Column | None,
    times: Sequence[int | None] | None,
    clicks: Sequence[Column],
) -> list[Column]:
    """The likeliest first."""
    fit = [c for c in columns if c.could_be_id and c.filled >= 0.6 and not c.is_flag]
    named = ranked(fit, "request_id")
    bare = [c for c in fit if c.words in ("id", "uuid", "guid", "key")]
    sound = [c for c in dict.fromkeys(named + bare + fit) if _one_page_each(c, user, times)]
    sound += [c for c in named if c.rank("request_id") in (0, 1) and c not in sound]
    unclaimed = [c for c in sound if c in named or c.rank("ad_id") is None]
    if clicks:
        found = [c for c in unclaimed if c in named + bare or c.distinct > 0.05]
        found = [c for c in found if counterpart(c, clicks, "request_id")]
        return sorted(found, key=lambda c: (not _shared(c, clicks), c not in named))[:1]
    found = [c for c in sound if c in named or (c in bare and not counts_rows(c))]
    found = found or [c for c in unclaimed if times and _in_runs(c) and not _has_a_meaning(c)]
    # Some logs give each shown ad an id of its own, beside the page's.
    return sorted(found, key=lambda c: c.distinct == 1)


def counterpart(column: Column, clicks: Sequence[Column], role: str) -> Column | None:
    """The clicks' column for the same thing: by its values where they meet, or else by its name."""
    fit = [c for c in clicks if c.could_be_id]
    named = [c for c in fit if c.words == column.words and not c.words.startswith("column")]
    named += ranked(fit, role) if column.rank(role) is not None or column.words == "id" else []
    shared = {c: len(c.counts.keys() & column.counts.keys()) / len(c.counts) for c in fit}
    if met := [c for c in named if shared[c]]:
        return max(met, key=shared.__getitem__)
    others = [c for c in fit if not names.ROW_ID.fullmatch(c.words) and not counts_rows(c)]
    rivals = [r for r in ("request_id", "user_id", "ad_id") if r != role]
    others = [c for c in others if all(c.rank(rival) is None for rival in rivals)]
    best = max(others, key=lambda c: (shared[c], len(c.counts)), default=None)
    return best if best and shared[best] > 0.5 and not named else next(iter(named), None)


def counts_rows(column: Column) -> bool:
    """Whether it goes up by one with each row, as a row number does."""
    texts = column.texts[:1000]
    steps = sum(
        bool(
            a and b and a.isdecimal() and b.isdecimal() and len(a + b) < 20 and int(b) == int(a) + 1
        )
        for a, b in itertools.pairwise(texts)
    )
    return steps >= max(4, 0.9 * (len(texts) - 1))


def _shared(column: Column, clicks: Sequence[Column]) -> bool:
    other = counterpart(column, clicks, "request_id")
    return bool(other and other.counts.keys() & column.counts.keys())


def _one_page_each(column: Column, user: Column | None, times: Sequence[int | None] | None) -> bool:
    if column.distinct > 0.95:
        return True
    if user and (same := user.depends_on(column.texts)) is not None and same < 0.9:
        return False
    if column.counts.total() > 200 * len(column.counts):
        return False
    if not (times or user or column.surely("request_id")):
        return _runs(column) <= 1.02 * len(column.counts)
    first: dict[str | None, int] = {}
    gaps = [
        abs(time - first.setdefault(text, time))
        for text, time in zip(column.texts, times or (), strict=False)
        if text and time
    ]
    return sum(gap > _PAGE_SPAN for gap in gaps) <= 0.05 * (len(gaps) - len(first))


def _in_runs(column: Column) -> bool:
    """Whether each value has a few rows, all together."""
    return 10 <= _runs(column) <= 1.02 * len(column.counts) and 0.03 < column.distinct < 0.8


def _runs(column: Column) -> int:
    return sum(1 for _ in itertools.groupby(column.texts))


def _has_a_meaning(column: Column) -> bool:
    return any(kind.search(column.words) for kind in (names.SESSION, names.TIME, names.TEXT))
