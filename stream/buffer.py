"""Holds events until their turn, and gives them out in order."""

from bisect import bisect_left, bisect_right
from operator import attrgetter

from clickloop.events import CLICKS, PAGES
from stream.arrivals import Arrival, PageArrival

_time = attrgetter("time")
_turn_in_lane = attrgetter("time", "request_id", "number")


def kind_of(arrival: Arrival) -> int:
    return PAGES if type(arrival) is PageArrival else CLICKS


def turn(arrival: Arrival) -> tuple[int, int, str, int]:
    """What orders events."""
    return arrival.time, kind_of(arrival), arrival.request_id, arrival.number


class Buffer:
    """A sorted list for each kind. Each comes nearly in order, so this beats a heap.

    Ties are settled only as events leave, since a coarse clock can give millions the same time.
    """

    def __init__(self) -> None:
        self._lanes: tuple[list[Arrival], list[Arrival]] = [], []
        self._new: tuple[list[Arrival], list[Arrival]] = [], []

    def __len__(self) -> int:
        return sum(map(len, self._lanes + self._new))

    def add(self, arrival: Arrival) -> None:
        self._new[kind_of(arrival)].append(arrival)

    def new(self, kind: int) -> list[Arrival]:
        """To append to is to `add`."""
        return self._new[kind]

    def lane(self, kind: int) -> list[Arrival]:
        """The pages or the clicks, in order of time."""
        lane, new = self._lanes[kind], self._new[kind]
        if new:
            start = bisect_right(lane, min(map(_time, new)), key=_time)
            lane[start:] = sorted(lane[start:] + new, key=_time)
            new.clear()
        return lane

    def take(self, before: int) -> list[Arrival]:
        due: list[Arrival] = []
        for lane in map(self.lane, (PAGES, CLICKS)):
            end = bisect_left(lane, before, key=_time)
            due += sorted(lane[:end], key=_turn_in_lane)
            del lane[:end]
        due.sort(key=_time)  # stable, so pages stay before the clicks of their time
        return due
