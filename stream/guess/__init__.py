"""Works out `[source]` and `[features]` from the first rows of some logs, for `clickloop init`."""

from stream.guess.auction import guess_auction
from stream.guess.clicks import guess_clicks
from stream.guess.draft import Draft
from stream.guess.features import guess_features
from stream.guess.roles import Roles
from stream.guess.sample import Sample
from stream.logs import Logs
from stream.paths import find_logs


def guess(logs: Logs) -> Draft:
    page_files, click_files = find_logs(logs.impressions, logs.clicks)
    pages = Sample(list(page_files))
    clicks = Sample(list(click_files), like=pages) if click_files else None
    draft = Draft(list(page_files))
    pages.describe(draft)
    roles = Roles(pages, clicks, draft)
    labels = roles.labels()
    if roles.clicks:
        matched = guess_clicks(roles, roles.clicks, draft)
        labels = [a or b for a, b in zip(labels, matched, strict=True)]
    if clicks:
        clicks.describe_beside(pages, draft)
    guess_auction(roles, labels, draft)
    guess_features(roles, labels, draft)
    roles.disown_others()
    return draft
