"""Holds events until their turn, and gives them out in order."""

from bisect import bisect_left

from clickloop.events import CLICKS, PAGES
from stream.arrivals import Arrival, PageArrival

Turn = tuple[int, int, str, int, Arrival]
"""An event after what orders it: its time, kind, request and number."""


def turn(arrival: Arrival) -> Turn:
    kind = PAGES if type(arrival) is PageArrival else CLICKS
    return arrival.time, kind, arrival.request_id, arrival.number, arrival


class Buffer:
    """A sorted list for each kind. Each comes nearly in order, so this beats a heap."""

    def __init__(self) -> None:
        self._lanes: tuple[list[Turn], list[Turn]] = [], []
        self._new: tuple[list[Turn], list[Turn]] = [], []

    def __len__(self) -> int:
        return sum(map(len, self._lanes + self._new))

    def add(self, entry: Turn) -> None:
        self._new[entry[1]].append(entry)

    def lane(self, kind: int) -> list[Turn]:
        """The pages or the clicks, in order."""
        lane, new = self._lanes[kind], self._new[kind]
        if new:
            new.sort()
            start = bisect_left(lane, new[0])
            lane[start:] = sorted(lane[start:] + new) if start < len(lane) else new
            new.clear()
        return lane

    def take(self, before: int) -> list[Turn]:
        due: list[Turn] = []
        for lane in map(self.lane, (PAGES, CLICKS)):
            end = bisect_left(lane, (before,))
            due += lane[:end]
            del lane[:end]
        due.sort()
        return due
