"""Each user's recently clicked and unclicked ads: the temporal side of DSTN."""

from collections.abc import Callable

import msgspec

from clickloop.config import JoinConfig
from clickloop.events import MAX_ADS
from clickloop.records import History, Showings, encode
from stream.arrivals import PageArrival

_PLACES = tuple(range(MAX_ADS))
_decode = msgspec.msgpack.Decoder(History).decode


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

    def _of(self, user_id: str) -> History:
        stored = self.users.get(user_id)
        if stored is None:
            stored = self._load(user_id)
        if stored:
            return _decode(stored)
        self.newcomers += 1
        return History(Showings([], [], [], [], []), Showings([], [], [], [], []))

    def show(self, page: PageArrival) -> bytes:
        """What the page sees of the past, as its record has it. Its ads then join the unclicked."""
        user_id, time = page.user_id, page.time
        history = self._of(user_id)
        oldest, unclicked = time - self._age, history.unclicked
        past = encode(_visible(history.clicked, oldest, time) + _visible(unclicked, oldest, time))
        if page.ad_ids:
            times, at = unclicked.times, 0  # past 0 only for a page that came after its turn
            while at < len(times) and times[at] > time:
                at += 1
            _insert(unclicked, at, page, time, 0, len(page.ad_ids), self._length)
            self.users[user_id] = self.changed[user_id] = encode(history)
        return past[1:]

    def click(self, page: PageArrival, place: int, time: int) -> None:
        history = self._of(page.user_id)
        unclicked, clicked, request_id = history.unclicked, history.clicked, page.request_id
        for at, shown_on in enumerate(unclicked.request_ids):
            if shown_on == request_id and _order(unclicked, at) == (page.time, request_id, place):
                for column in msgspec.structs.astuple(unclicked):
                    del column[at]
                break
        at = 0
        while at < len(clicked.times) and _order(clicked, at) > (time, request_id, place):
            at += 1
        _insert(clicked, at, page, time, place, place + 1, self._length)
        self.users[page.user_id] = self.changed[page.user_id] = encode(history)

    def forget(self, user_id: str) -> None:
        self.users[user_id] = self.changed[user_id] = b""

    def is_idle(self, stored: bytes, time: int) -> bool:
        """Whether no page from `time` on can see any of it."""
        history = _decode(stored)
        return max(history.clicked.times + history.unclicked.times, default=0) < time - self._age

    def drop_idle(self, time: int) -> None:
        self.users = {user: h for user, h in self.users.items() if not self.is_idle(h, time)}


def _order(ads: Showings, at: int) -> tuple[int, str, int]:
    return ads.times[at], ads.request_ids[at], ads.places[at]


def _insert(
    ads: Showings, at: int, page: PageArrival, time: int, start: int, end: int, length: int
) -> None:
    """Puts a run of a page's ads in at `at`, and keeps the first `length` of all."""
    count = end - start
    ads.times[at:at] = (time,) * count
    ads.request_ids[at:at] = (page.request_id,) * count
    ads.places[at:at] = _PLACES[start:end]
    ads.ad_ids[at:at] = page.ad_ids[start:end]
    ads.ids[at:at] = page.ads[start:end]
    rest = slice(length, None)
    del ads.times[rest], ads.request_ids[rest], ads.places[rest], ads.ad_ids[rest], ads.ids[rest]


def _visible(ads: Showings, oldest: int, time: int) -> tuple[list[str], bytes]:
    times = ads.times
    if not times or (oldest <= times[-1] and times[0] < time):
        return ads.ad_ids, b"".join(ads.ids)
    span = slice(sum(t >= time for t in times), sum(t >= oldest for t in times))
    return ads.ad_ids[span], b"".join(ads.ids[span])
