"""Each user's recently clicked and unclicked ads: the temporal side of DSTN."""

from collections.abc import Callable

from clickloop.config import JoinConfig
from clickloop.records import Entry, History
from stream.arrivals import PageArrival, Past


class Histories:
    """The users in memory. `load` fetches any other; `changed` holds those to be saved."""

    def __init__(
        self, config: JoinConfig, load: Callable[[str], History | None] = lambda _: None
    ) -> None:
        self._length = config.history
        self._age = config.history_age
        self._load = load
        self.newcomers = 0
        self.users: dict[str, History] = {}
        self.changed: dict[str, History] = {}

    def _of(self, user_id: str) -> History:
        history = self.users.get(user_id)
        if history is None:
            history = self._load(user_id)
            if history is None:
                history = History([], [])
                self.newcomers += 1
            self.users[user_id] = history
        return history

    def show(self, page: PageArrival) -> Past:
        """What the page sees of the past. Its own ads then join the unclicked."""
        history = self._of(page.user_id)
        time, length, unclicked = page.time, self._length, history.unclicked
        oldest = time - self._age
        past = Past(*_visible(history.clicked, oldest, time), *_visible(unclicked, oldest, time))
        if page.ad_ids:
            at = 0  # past 0 only for a page that came after its turn
            while at < len(unclicked) and unclicked[at].time > time:
                at += 1
            request_id, ads = page.request_id, page.ads
            unclicked[at:at] = [
                Entry(time, request_id, place, ad_id, ads[place])
                for place, ad_id in enumerate(page.ad_ids[:length])
            ]
            del unclicked[length:]
            self.changed[page.user_id] = history
        return past

    def click(self, page: PageArrival, place: int, time: int) -> None:
        history = self.changed[page.user_id] = self._of(page.user_id)
        showing = (page.time, page.request_id, place)
        history.unclicked = [e for e in history.unclicked if _order(e) != showing]
        clicked = history.clicked
        clicked.append(Entry(time, page.request_id, place, page.ad_ids[place], page.ads[place]))
        clicked.sort(key=_order, reverse=True)
        del clicked[self._length :]

    def forget(self, user_id: str) -> None:
        self.users[user_id] = self.changed[user_id] = History([], [])

    def is_idle(self, history: History, time: int) -> bool:
        """Whether no page from `time` on can see any of it."""
        return all(e.time < time - self._age for e in history.unclicked[:1] + history.clicked[:1])

    def drop_idle(self, time: int) -> None:
        self.users = {user: h for user, h in self.users.items() if not self.is_idle(h, time)}


def _order(entry: Entry) -> tuple[int, str, int]:
    return entry.time, entry.request_id, entry.place


def _visible(entries: list[Entry], oldest: int, time: int) -> tuple[list[str], bytes]:
    ad_ids, ids = [], b""
    for entry in entries:
        if oldest <= entry.time < time:
            ad_ids.append(entry.ad_id)
            ids += entry.ids
    return ad_ids, ids
