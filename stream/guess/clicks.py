"""How the rows of click files name their pages."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from clickloop.config import JoinConfig
from clickloop.duration import parse_duration
from stream.files.cells import EVENTS
from stream.files.lookup import KEYS
from stream.guess.column import Column, columns_of
from stream.guess.draft import Draft, Use
from stream.guess.event_time import event_time
from stream.guess.request import counterpart
from stream.guess.roles import Roles
from stream.guess.sample import Sample

_WINDOWS = ("30m", "1h", "2h", "6h", "1d")


def split_events(rows: list[dict[str, Any]]) -> tuple[Column | None, list[Column], list[Column]]:
    """For one log with both kinds of event: the column that says which, the pages' and the clicks'.

    Its clicks repeat their pages' requests. If they do not, the column is merely a label.
    """
    columns = columns_of(rows)
    for column in (column for column in columns if len(column.counts) <= 8):
        kinds = [EVENTS.get(KEYS[text]) for text in column.texts]
        if not {True, False} <= set(kinds):
            continue
        pages, clicks = (
            {c.name: c for c in columns_of(list(compress(rows, (k is kind for k in kinds))))}
            for kind in (False, True)
        )
        ids = [c for c in clicks.values() if c.distinct > 0.5 and c.rank("request_id") is not None]
        if any(c.name in pages and c.share(pages[c.name].counts.get) > 0.5 for c in ids):
            filled = [c for c in clicks.values() if c.counts]
            return pages[column.name], list(pages.values()), filled
    return None, columns, []


def guess_clicks(roles: Roles, columns: Sequence[Column], sample: Sample) -> list[bool]:
    """Returns, for each shown ad of the sample, whether one of these clicks is on it."""
    draft = roles.draft
    own: dict[str, Column | None] = {}
    if time := event_time(columns, sample, of_clicks=True):
        own["time"] = time.column
    for role in ("request_id", "ad_id", "user_id"):
        if column := roles.taken.get(role):
            own[role] = counterpart(column, [c for c in columns if c not in own.values()], role)
    for role in ("request_id", "user_id", "time", "ad_id"):
        if role not in roles.taken:
            if role == "user_id" and any(KEYS[column.name] == role for column in columns):
                draft.set("source.clicks.user_id", "", "the pages have none")
            continue
        name = column.name if (column := own.get(role)) else ""
        if name != roles.taken[role].name:
            draft.set(f"source.clicks.{role}", name, "none: a click takes its page's" * (not name))
        if column:
            draft.uses.append(Use(f"{name} (clicks)", f"the click's {role}", column.example))
    if time and roles.times:
        time.describe(draft, "source.clicks")
        if time.clock:
            draft.set("source.clicks.time_of_day", time.clock.name)
        elif "time_of_day" in roles.taken:
            draft.set("source.clicks.time_of_day", "")
    if not (request := own.get("request_id")):
        return [False] * len(roles.shape.rows)

    shape, ad = roles.shape, own.get("ad_id")
    requests, ads = shape.of_ads(roles.taken["request_id"]), shape.of_ads(roles.taken["ad_id"])
    if not ad and len(set(requests)) < 0.9 * len(set(zip(requests, ads, strict=True))):
        draft.doubt("source.clicks.ad_id", "none was found, and pages have several ads: name it")
    if time and roles.times:
        shown = dict(zip(roles.taken["request_id"].texts, roles.times, strict=True))
        pairs = [(shown.get(key), at) for key, at in zip(request.texts, time.times, strict=True)]
        _guess_window(sorted(abs(at - page) for page, at in pairs if page and at), draft)
    clicked = set(zip(request.texts, ad.texts if ad else [None] * len(request.texts), strict=True))
    labels = [(key, ad and ad_id) in clicked for key, ad_id in zip(requests, ads, strict=True)]
    if not any(labels) and roles.sample.whole and sample.whole:
        draft.doubt("source.clicks.request_id", "no click has the request and the ad of any page")
    return labels


def _guess_window(delays: list[int], draft: Draft) -> None:
    if len(delays) < 20 or (most := delays[int(0.95 * len(delays))]) <= JoinConfig.window:
        return
    late = sum(delay > JoinConfig.window for delay in delays) / len(delays)
    window = next((w for w in _WINDOWS if parse_duration(w) >= most), _WINDOWS[-1])
    draft.set("join.window", window, "how long a page waits for its clicks")
    draft.doubt("join.window", f"{late:.0%} of clicks come over 10m late, so it is set to {window}")
