"""Keeps each user's recently clicked and unclicked ads: the temporal side of DSTN."""

import struct
from collections.abc import Callable
from operator import itemgetter

import msgspec

from clickloop.config import JoinConfig
from clickloop.history import KEY_BYTES, MARK, RECENT_BYTES, SECONDS, History, Showings
from clickloop.records import encode
from stream.arrivals import NO_PAST, PageArrival

_PLACE_BITS = 10  # of a click's mark, below its page's number
_RECENT_AD = struct.Struct("<II")
_ad_key = itemgetter(slice(KEY_BYTES))


class _Unclicked(msgspec.Struct, array_like=True, tag=History.__struct_config__.tag, gc=False):
    """A `History`, decoded only as far as a page changes it."""

    clicked: msgspec.Raw
    unclicked: Showings


_decode = msgspec.msgpack.Decoder(History).decode
_decode_unclicked = msgspec.msgpack.Decoder(_Unclicked).decode


class Histories:
    """Users stay encoded: one block of memory is quicker to fetch than thirty scattered objects.

    `load` fetches a user who is not in `users`. `changed` holds those to be saved, with b"" for one
    to be deleted.
    """

    def __init__(
        self, config: JoinConfig, load: Callable[[str], bytes | None] = lambda _: None
    ) -> None:
        self._length = config.history
        self._age = config.history_age
        self._load = load
        self.newcomers = 0
        self.users: dict[str, bytes] = {}
        self.changed: dict[str, bytes] = {}

    def _fetch(self, user_id: str) -> bytes:
        stored = None if user_id in self.users else self._load(user_id)
        self.newcomers += not stored
        return stored or NO_PAST

    def show(self, page: PageArrival) -> bytes:
        """The user's history before the page, whose ads then join the unclicked."""
        user_id, time, ads = page.user_id, page.time, page.ads
        past = self.users.get(user_id) or self._fetch(user_id)
        if ads:
            history = _decode_unclicked(past)
            unclicked, mark = history.unclicked, MARK.pack(time, page.number)
            # Only a page that came after its turn goes anywhere but first.
            at = unclicked.marks > mark and sum(shown > time for shown in unclicked.times())
            self._insert(unclicked, at, mark, page.ad_ids, ads, time)
            self.users[user_id] = self.changed[user_id] = encode(history)
        return past

    def click(self, page: PageArrival, place: int, time: int) -> None:
        history = _decode(self.users.get(page.user_id) or self._fetch(page.user_id))
        unclicked, clicked, ad_id = history.unclicked, history.clicked, page.ad_ids[place]
        for at, (_, number) in enumerate(MARK.iter_unpack(unclicked.marks)):
            if number == page.number and unclicked.ad_ids[at] == ad_id:
                start = at * MARK.size
                unclicked.marks = unclicked.marks[:start] + unclicked.marks[start + MARK.size :]
                unclicked.ad_ids = unclicked.ad_ids[:at] + unclicked.ad_ids[at + 1 :]
                unclicked.ids = unclicked.ids[:at] + unclicked.ids[at + 1 :]
                break
        # Clicks take their turns by time and request, but on one page in no order of place.
        showing, next_page = page.number << _PLACE_BITS | place, page.number + 1 << _PLACE_BITS
        at = 0
        for when, other in MARK.iter_unpack(clicked.marks):
            if when < time or (when == time and not showing < other < next_page):
                break
            at += 1
        self._insert(clicked, at, MARK.pack(time, showing), (ad_id,), (page.ads[place],), time)
        self.users[page.user_id] = self.changed[page.user_id] = encode(history)

    def _insert(
        self,
        into: Showings,
        at: int,
        mark: bytes,
        ad_ids: tuple[str, ...],
        ids: tuple[bytes, ...],
        time: int,
    ) -> None:
        """Puts ads in at `at`, and keeps the newest of all."""
        length, seconds = self._length, SECONDS.pack(time // 1000)
        into.recent = (seconds.join(map(_ad_key, ids)) + seconds + into.recent)[:RECENT_BYTES]
        marks = mark * len(ids)
        if at:
            cut = at * MARK.size
            marks = into.marks[:cut] + marks + into.marks[cut:]
            ad_ids = into.ad_ids[:at] + ad_ids + into.ad_ids[at:]
            ids = into.ids[:at] + ids + into.ids[at:]
        else:
            marks, ad_ids, ids = marks + into.marks, ad_ids + into.ad_ids, ids + into.ids
        into.marks = marks[: length * MARK.size]
        into.ad_ids, into.ids = ad_ids[:length], ids[:length]

    def forget(self, user_id: str) -> None:
        self.users[user_id] = self.changed[user_id] = b""

    def is_idle(self, stored: bytes, time: int) -> bool:
        """Whether no page from `time` on can see any of it."""
        history, oldest = _decode(stored), (time - self._age) // 1000
        for ads in (history.unclicked, history.clicked):
            if any(seconds >= oldest for _, seconds in _RECENT_AD.iter_unpack(ads.recent)):
                return False
        return max(history.unclicked.times() + history.clicked.times(), default=0) // 1000 < oldest

    def drop_idle(self, time: int) -> None:
        self.users = {user: h for user, h in self.users.items() if not self.is_idle(h, time)}
