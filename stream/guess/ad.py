"""Which column is the ad or, in logs that name none, stands in for it best."""

from clickloop.errors import require
from stream.guess import names
from stream.guess.column import Column, ranked
from stream.guess.leaks import named_for_afterwards
from stream.guess.roles import Roles


def guess_ad(roles: Roles) -> None:
    if roles.shape.ids:
        roles.take("ad_id", roles.shape.ids)
        return
    fit = [c for c in roles.free(True) if c.could_be_id and c.filled >= 0.6]
    fit = [c for c in fit if not named_for_afterwards(c.words)]
    require(
        bool(fit),
        f"no column of {roles.draft.files[0]} could be the ad's id: give a log of shown ads",
    )
    found = ranked(fit, "ad_id")
    if roles.shape.ads and not any(column.surely("ad_id") for column in found):
        found = [column for column in fit if column.words == "id"] or found
    if found:
        roles.take_first("ad_id", found)
        return
    fit = [c for c in fit if not c.is_flag] or fit
    fit = [c for c in fit if c.filled == 1 and not names.NUMBER.search(c.words)] or fit
    fit = [c for c in fit if 1 < len(c.counts) <= len(c.values) / 5] or fit
    roles.take("ad_id", best := max(fit, key=lambda column: _like_an_ad(column, roles)))
    roles.draft.doubt("source.ad_id", f"no column is named for the ad, so {best.name!r} stands in")


def _like_an_ad(column: Column, roles: Roles) -> tuple[int, ...]:
    """An ad differs from the others on its page, and other columns follow from it."""
    keys, request = column.texts[:2000], roles.taken.get("request_id")
    varies = bool(request and (column.depends_on(request.texts) or 0) < 0.5)
    named = bool(names.OF_THE_AD.search(column.words))
    unlikely = bool(names.NOT_THE_AD.search(column.words)) or column is roles.maybe_user
    follow = sum((other.depends_on(keys) or 0) > 0.99 for other in roles.free(True)[:60])
    return varies, named, not unlikely, len(column.counts) >= 5, follow
