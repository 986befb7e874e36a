"""What is stored about a user: recently clicked and unclicked ads, and the keys of many more.

A page's record carries its user's history as it was stored. Readers cut it to the span of time that
the page may see, so the join only ever adds to it.
"""

import struct

import msgspec

MARK = struct.Struct(">qq")
"""When an ad was shown or clicked, and which showing it was. Marks sort as their bytes do."""

RECENT = 50
"""How many of a user's latest showings, and of the latest clicks, are kept by key alone."""
KEY_BYTES = 4  # the start of an ad's packed id
SECONDS = struct.Struct("<I")
RECENT_BYTES = RECENT * (KEY_BYTES + SECONDS.size)

_time, _MARK_BYTES, _ALL = struct.Struct(">q").unpack_from, MARK.size, slice(None)


class Showings(msgspec.Struct, array_like=True, gc=False):
    """Ads, newest first, as columns."""

    marks: bytes = b""
    ad_ids: tuple[str, ...] = ()
    ids: tuple[bytes, ...] = ()
    recent: bytes = b""  # for each of `RECENT` ads, its key and its time in `SECONDS`

    def times(self) -> list[int]:
        return [time for time, _ in MARK.iter_unpack(self.marks)]

    def between(self, start: int, end: int) -> slice:
        """The ads from time `start` to just before `end`."""
        marks = self.marks
        if not marks or (_time(marks)[0] < end and _time(marks, -_MARK_BYTES)[0] >= start):
            return _ALL
        times = self.times()
        return slice(sum(time >= end for time in times), sum(time >= start for time in times))


class History(msgspec.Struct, array_like=True, tag="history/2", gc=False):
    """A click moves its ad from `unclicked` to `clicked`, but leaves `unclicked.recent` alone."""

    clicked: Showings
    unclicked: Showings


NO_HISTORY = History(Showings(), Showings())
"""Never to be changed."""
