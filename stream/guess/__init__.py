"""Works out `[source]` and `[features]` from the first rows of some logs, for `clickloop init`."""

from clickloop.errors import require
from stream.files.logs import Logs
from stream.files.paths import find_logs
from stream.guess.ad import guess_ad
from stream.guess.auction import guess_auction
from stream.guess.clicks import guess_clicks, split_events
from stream.guess.column import columns_of
from stream.guess.draft import Draft
from stream.guess.event_time import guess_time
from stream.guess.features import guess_features
from stream.guess.label import guess_label, sample_labels
from stream.guess.request import guess_request
from stream.guess.roles import Roles
from stream.guess.sample import Sample
from stream.guess.shape import guess_shape
from stream.guess.user import doubt_user, guess_placeholders, guess_user


def guess(logs: Logs) -> Draft:
    page_files, click_files = find_logs(logs.impressions, logs.clicks)
    draft = Draft(list(page_files))
    sample = click_sample = Sample(list(page_files))
    sample.describe(draft)
    if click_files:
        click_sample = Sample(list(click_files), like=sample)
        click_sample.describe_beside(sample, draft)
        event, columns, clicks = None, columns_of(sample.rows), columns_of(click_sample.rows)
    else:
        event, columns, clicks = split_events(sample.rows)
    require(bool(columns), f"the rows of {draft.files[0]} hold no values")
    shape = guess_shape(columns)
    draft.summary.append("a row for each page" if shape.listed else "a row for each shown ad")

    roles = Roles(sample, shape, draft)
    for role, column in (("event", event), ("ads", shape.ads), ("candidates", shape.candidates)):
        if column:
            roles.take(role, column)
    guess_time(roles)
    guess_user(roles)
    guess_request(roles, clicks)
    guess_placeholders(roles)
    guess_label(roles, needed=not clicks)
    guess_ad(roles)
    doubt_user(roles)

    labels = sample_labels(roles)
    if clicks:
        matched = guess_clicks(roles, clicks, click_sample)
        labels = [a or b for a, b in zip(labels, matched, strict=True)]
    if len(labels) >= 1000 and min(sum(labels), len(labels) - sum(labels)) < 10:
        few = "the first rows have too few clicks, or too few without,"
        draft.doubt("features", f"{few} to show which columns give the label away: read the list")
    guess_auction(roles, labels)
    guess_features(roles, labels)
    roles.disown_others()
    return draft
