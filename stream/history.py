"""Keeps each user's recently clicked and unclicked ads: the temporal side of DSTN."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import starmap
from typing import Literal

import msgspec
from msgspec.structs import astuple

from clickloop.config import JoinConfig
from clickloop.history import KEY_BYTES, MARK, NO_HISTORY, RECENT_BYTES, SECONDS, History, Showings
from stream.arrivals import NO_PAST, PageArrival

_PLACE_BITS = 10  # of a click's mark, below its page's number
_RECENT_AD = struct.Struct("<II")
_MARK_BYTES, _mark, _seconds = MARK.size, MARK.pack, SECONDS.pack
_encode_into = msgspec.msgpack.Encoder().encode_into
_TAG = History.__struct_config__.tag

_Columns = tuple[bytes, tuple[str, ...], tuple[bytes, ...], bytes]
"""`Showings` as a plain tuple, which is quicker to take apart and to make."""

_decode = msgspec.msgpack.Decoder(History).decode
_open = msgspec.msgpack.Decoder(tuple[Literal["history/2"], _Columns, _Columns]).decode
_open_unclicked = msgspec.msgpack.Decoder(tuple[Literal["history/2"], msgspec.Raw, _Columns]).decode


class Lists[Past](ABC):
    """The rules for a user's two lists, however a `Past` holds them."""

    def __init__(self, config: JoinConfig) -> None:
        self._length = config.history
        self._age = config.history_age
        self.users: dict[str, Past] = {}

    @abstractmethod
    def show(self, page: PageArrival) -> Past:
        """The user's history before the page, whose ads then join the unclicked."""

    @abstractmethod
    def click(self, page: PageArrival, place: int, time: int) -> None: ...

    def forget(self, user_id: str) -> None:
        self.users.pop(user_id, None)

    def _shown(self, unclicked: _Columns, page: PageArrival) -> _Columns:
        time = page.time
        mark = _mark(time, page.number)
        # Only a page that came after its turn goes anywhere but first.
        at = unclicked[0] > mark and sum(t > time for t, _ in MARK.iter_unpack(unclicked[0]))
        return self._insert(unclicked, at, mark, page.ad_ids, page.ads, time)

    def _clicked(
        self, clicked: _Columns, unclicked: _Columns, page: PageArrival, place: int, time: int
    ) -> tuple[_Columns, _Columns]:
        number, ad_id = page.number, page.ad_ids[place]
        marks, ad_ids, ids, recent = unclicked
        for at, (_, shown_on) in enumerate(MARK.iter_unpack(marks)):
            if shown_on == number and ad_ids[at] == ad_id:
                marks = marks[: at * _MARK_BYTES] + marks[(at + 1) * _MARK_BYTES :]
                unclicked = marks, ad_ids[:at] + ad_ids[at + 1 :], ids[:at] + ids[at + 1 :], recent
                break
        # Clicks take their turns by time and request, but on one page in no order of place.
        showing, next_page = number << _PLACE_BITS | place, number + 1 << _PLACE_BITS
        at = 0
        for when, other in MARK.iter_unpack(clicked[0]):
            if when < time or (when == time and not showing < other < next_page):
                break
            at += 1
        mark = _mark(time, showing)
        return self._insert(clicked, at, mark, (ad_id,), (page.ads[place],), time), unclicked

    def _insert(
        self,
        into: _Columns,
        at: int,
        mark: bytes,
        ad_ids: tuple[str, ...],
        ids: tuple[bytes, ...],
        time: int,
    ) -> _Columns:
        """Puts ads in at `at`, and keeps the newest of all."""
        old_marks, old_ad_ids, old_ids, recent = into
        length, marks = self._length, mark * len(ids)
        keys = [ad[:KEY_BYTES] for ad in ids]
        keys.append(recent)
        if at:
            marks, old_marks = old_marks[: at * _MARK_BYTES] + marks, old_marks[at * _MARK_BYTES :]
            ad_ids, old_ad_ids = old_ad_ids[:at] + ad_ids, old_ad_ids[at:]
            ids, old_ids = old_ids[:at] + ids, old_ids[at:]
        return (
            (marks + old_marks)[: length * _MARK_BYTES],
            (ad_ids + old_ad_ids)[:length],
            (ids + old_ids)[:length],
            _seconds(time // 1000).join(keys)[:RECENT_BYTES],
        )

    def _is_idle(self, history: History, time: int) -> bool:
        """Whether no page from `time` on can see any of it."""
        oldest = (time - self._age) // 1000
        if history.unclicked.marks >= _mark(max(0, oldest) * 1000, 0):  # shown ads since
            return False
        for ads in (history.unclicked, history.clicked):
            if any(seconds >= oldest for _, seconds in _RECENT_AD.iter_unpack(ads.recent)):
                return False
        return max(history.unclicked.times() + history.clicked.times(), default=0) // 1000 < oldest


class Histories(Lists[bytes]):
    """A worker's, encoded as they are stored and sent.

    `load` fetches a user who is not in `users`. `changed` holds those to be saved, with b"" for one
    to be deleted.
    """

    def __init__(self, config: JoinConfig, load: Callable[[str], bytes | None]) -> None:
        super().__init__(config)
        self._load = load
        self._scratch = bytearray()  # copied once at its full size, which leaves the heap tidier
        self.newcomers = 0
        self.changed: dict[str, bytes] = {}

    def _fetch(self, user_id: str) -> bytes:
        stored = None if user_id in self.users else self._load(user_id)
        self.newcomers += not stored
        return stored or NO_PAST

    def show(self, page: PageArrival) -> bytes:
        user_id = page.user_id
        past = self.users.get(user_id) or self._fetch(user_id)
        if page.ads:
            _, clicked, unclicked = _open_unclicked(past)
            _encode_into((_TAG, clicked, self._shown(unclicked, page)), self._scratch)
            self.users[user_id] = self.changed[user_id] = bytes(self._scratch)
        return past

    def click(self, page: PageArrival, place: int, time: int) -> None:
        user_id = page.user_id
        _, clicked, unclicked = _open(self.users.get(user_id) or self._fetch(user_id))
        _encode_into((_TAG, *self._clicked(clicked, unclicked, page, place, time)), self._scratch)
        self.users[user_id] = self.changed[user_id] = bytes(self._scratch)

    def forget(self, user_id: str) -> None:
        self.users[user_id] = self.changed[user_id] = b""

    def is_idle(self, stored: bytes, time: int) -> bool:
        return self._is_idle(_decode(stored), time)


class FileHistories(Lists[History]):
    """Never stored, so never encoded. A user's pages share the parts that have not changed."""

    def show(self, page: PageArrival) -> History:
        past = self.users.get(page.user_id, NO_HISTORY)
        if page.ads:
            unclicked = Showings(*self._shown(astuple(past.unclicked), page))
            self.users[page.user_id] = History(past.clicked, unclicked)
        return past

    def click(self, page: PageArrival, place: int, time: int) -> None:
        past = self.users.get(page.user_id, NO_HISTORY)
        lists = self._clicked(astuple(past.clicked), astuple(past.unclicked), page, place, time)
        self.users[page.user_id] = History(*starmap(Showings, lists))

    def drop_idle(self, time: int) -> None:
        self.users = {user: h for user, h in self.users.items() if not self._is_idle(h, time)}
