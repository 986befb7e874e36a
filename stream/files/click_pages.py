"""Finds a click's page, for what the click leaves out: its user, its time or its ad."""

from typing import Any

import msgspec

from clickloop.errors import BadRecord
from stream.files.cut import Cut
from stream.files.stage import LEFT_OUT, PageIndex, Staged
from stream.files.written import decode_event


def completed(click: Staged, index: PageIndex, window: int, cut: Cut) -> Staged | None:
    """None for a click that goes with a page outside the cut."""
    event, time = decode_event(click.data), click.time
    span = (time - window, time + window) if time else (0, 2**62)
    found = [p for p in index.pages(click.request_id, *span) if click.user_id in ("", p.user_id)]
    rows = [row for row in found if row.kind != LEFT_OUT]
    if not rows:
        if found or not cut.keeps(time or cut.since, click.user_id, click.request_id):
            return None
        if not time or event["ad_id"] is None:
            raise BadRecord("no page has the click's request_id and user_id within join.window")
        return click
    if event["ad_id"] is None:
        if len(shown := {ad_id for row in rows for ad_id in _ad_ids(row)}) != 1:
            raise BadRecord(f"the click names no ad, and its page has {len(shown)}")
        event["ad_id"] = shown.pop()
    if not time:
        own = next((row for row in rows if event["ad_id"] in _ad_ids(row)), rows[0])
        rows = [row for row in rows if row.user_id == own.user_id and row.time >= own.time - window]
        event["time"] = time = rows[0].time
    users = {row.user_id for row in rows}
    user_id = users.pop() if len(users) == 1 else click.user_id
    data = msgspec.json.encode(event | {"user_id": user_id or None})
    return msgspec.structs.replace(click, time=time, user_id=user_id, data=data)


def _ad_ids(page: Staged) -> list[str]:
    ads: Any = decode_event(page.data).get("ads")
    ads = ads if isinstance(ads, list) else []
    return [str(ad["ad_id"]) for ad in ads if isinstance(ad, dict) and "ad_id" in ad]
