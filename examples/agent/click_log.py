"""Your own Faust agent on the joined examples. From this folder, in place of `-A stream`:

    faust -A click_log worker -l info

This worker runs the join as well. Its agent sees each committed page at least once.
"""

import logging
from collections.abc import AsyncIterable

from prometheus_client import Counter

from clickloop.records import Page
from stream import app, follow_examples

SHOWN = Counter("clickloop_shown_ads", "Ads that this agent has seen")

log = logging.getLogger(__name__)


@app.agent(follow_examples("click-log"))
async def log_clicks(pages: AsyncIterable[Page]) -> None:
    async for page in pages:
        for ad_id, clicked in zip(page.ad_ids, page.labels, strict=True):
            if clicked:
                log.info("user %s clicked %s", page.user_id, ad_id)
        SHOWN.inc(len(page.ad_ids))
