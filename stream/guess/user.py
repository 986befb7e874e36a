"""Which column is the user, and which of its values stand for nobody in particular."""

from collections import Counter

from stream.files.cells import parse_user
from stream.files.placeholders import placeholders
from stream.guess import names
from stream.guess.column import ranked
from stream.guess.roles import Roles


def guess_user(roles: Roles) -> None:
    fit = [c for c in roles.free(False) if c.could_be_id and not c.is_flag]
    fit = [c for c in fit if not names.OF_THE_AD.search(c.words) or "user" in c.words]
    if found := ranked(fit, "user_id"):
        roles.take_first("user_id", found)
        return
    roles.draft.set("source.user_id", None, "none was found, so pages have no history")
    nameless = roles.sample.source.columns and not roles.sample.layout
    crowds = [c for c in fit if len(c.counts) >= 10 and 0.02 < c.distinct < 0.95]
    crowds = [c for c in crowds if c.rank("ad_id") is None and c.rank("request_id") is None]
    if crowds := [c for c in crowds if nameless or names.is_id(c.name)]:
        roles.maybe_user = max(crowds, key=lambda column: column.distinct)
        roles.draft.doubt("source.user_id", f"none was found; is it {roles.maybe_user.name!r}?")


def doubt_user(roles: Roles) -> None:
    """In an advertiser's own export, the customer or the account is the advertiser."""
    user, ad = roles.taken.get("user_id"), roles.taken.get("ad_id")
    if (
        user
        and ad
        and user.per_ad == ad.per_ad
        and ad.distinct < 0.5
        and user.depends_on(ad.texts) == 1
    ):
        doubt = (
            f'{user.name!r} is always the same for an ad: if it is the advertiser, set this to ""'
        )
        roles.draft.doubt("source.user_id", doubt)


def guess_placeholders(roles: Roles) -> None:
    if not (user := roles.taken.get("user_id")):
        return
    request = roles.taken.get("request_id")
    pages = set(zip(request.texts if request else range(len(user.texts)), user.texts, strict=True))
    counts = Counter(text for _, text in pages if text and parse_user(text))
    if found := placeholders(counts):
        share = f"on {sum(counts[text] for text in found) / len(pages):.0%} of the pages"
        roles.draft.set("source.anonymous", found, f"{share}: not one user")
        listed = " and ".join(map(repr, found))
        roles.draft.doubt("source.anonymous", f"took {listed}, {share}, for no user")
