"""A request, hashed as the join would hash its page."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from clickloop.ads import AdHasher
from clickloop.features import Fields, Hasher
from clickloop.history import History
from clickloop.kafka_config import Encoding
from clickloop.records import Page


class Visit(NamedTuple):
    """All of a request but its ads."""

    time: int
    user_id: str
    context: dict[str, Any]
    since: int  # it sees the user's past from then
    past: History


class Slate(NamedTuple):
    """A request as packed ids: its candidates are the page's ads."""

    page: Page
    ads: tuple[bytes, ...]


class Hashers:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self._context = Hasher(fields.context)
        self.ads = {encoding: AdHasher(fields.ad, encoding) for encoding in get_args(Encoding)}

    def __call__(self, visit: Visit, ads: Sequence[Any], encoding: Encoding) -> Slate:
        """`ads` have an `ad_id`, and `features` in that encoding."""
        time, user_id, context, since, past = visit
        ids, each = self._context(user_id, context), self.ads[encoding](ads)[1]
        page = Page(time, "", user_id, "", ids, [], b"".join(each), b"", since, past, b"", True, 0)
        return Slate(page, each)
