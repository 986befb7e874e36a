"""Event time for one partition of the two input topics.

It is the lower of the two topics' times, less the grace. A topic's time comes from its records,
each believed only as far as the next one agrees, so one wrong clock moves nothing. A topic that
stays quiet stops holding time back, unless its silence looks like an outage.
"""

from bisect import bisect_left, bisect_right
from collections import deque
from itertools import pairwise
from typing import NamedTuple

import msgspec

from clickloop.config import JoinConfig
from clickloop.events import CLICKS, PAGES
from stream.join import Join

_SURPRISE = 30  # missing events that chance cannot explain
_TOP_RATE = 0.2  # clicks a page: the most that is counted on, and the guess before any are seen
_RATE_MEMORY = 1_000_000  # pages


class ClockState(msgspec.Struct):
    """The lists hold a value for pages and one for clicks."""

    times: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    heard: list[int] = msgspec.field(default_factory=lambda: [0, 0])  # from records alone
    last: list[int] = msgspec.field(default_factory=lambda: [0, 0])  # the last record's time
    ends: list[int] = msgspec.field(default_factory=lambda: [0, 0])  # end-of-feed markers
    counts: list[float] = msgspec.field(default_factory=lambda: [0.0, 0.0])  # for the click rate
    silent_since: list[int] = msgspec.field(default_factory=lambda: [0, 0])  # wall time, or 0
    closed: list[float] = msgspec.field(default_factory=lambda: [0.0, 0.0])  # pages, their clicks
    gaps: list[tuple[int, int]] = []  # spans of over a window with no click, yet to be judged
    blind: list[tuple[int, int]] = []  # spans of event time whose clicks are lost


class _Mark(NamedTuple):
    wall: int
    seen: tuple[int, ...]
    page_time: int


class Clock:
    """All times are epoch milliseconds. `now` is the wall clock."""

    def __init__(self, config: JoinConfig, join: Join, state: ClockState) -> None:
        self._config = config
        self._join = join
        self.state = state
        self.pages_quiet = False
        self._seen = [0, 0]
        self._marks: deque[_Mark] = deque()
        self._anchor: _Mark | None = None
        self._page_seen = 0  # wall time

    def time(self, now: int) -> int:
        return min(*self.state.times, now) - self._config.grace

    @property
    def feed_end(self) -> int:
        """The last time of a finite feed, once both topics have said that it is over; else 0."""
        pages, clicks = self.state.ends
        return pages if pages == clicks else 0

    def leader(self) -> int | None:
        """The topic that is more than the grace ahead of the other."""
        lead = self.state.times[PAGES] - self.state.times[CLICKS]
        return None if abs(lead) <= self._config.grace else PAGES if lead > 0 else CLICKS

    def labelled(self, time: int) -> bool:
        """Whether every click on a page of this time could have been seen."""
        window = self._config.window
        return not any(start - window < time < end for start, end in self.state.blind)

    def saw(self, kind: int, times: list[int]) -> None:
        state = self.state
        if not times:
            return
        if kind == CLICKS and state.silent_since[CLICKS]:
            self._clicks_resumed(min(times))
        state.silent_since[kind] = 0
        heard, window = state.heard[kind], self._config.window
        for earlier, later in pairwise([state.last[kind], *times]):
            agreed = earlier if earlier < later else later
            if agreed > heard and earlier != later:  # a repeat cannot vouch for itself
                if kind == CLICKS and heard and agreed - heard > window:
                    state.gaps.append((heard, agreed))
                heard = agreed
        state.heard[kind] = heard
        state.times[kind] = max(state.times[kind], state.heard[kind])
        state.last[kind] = times[-1]
        state.counts[kind] += len(times)
        if state.counts[PAGES] > _RATE_MEMORY:
            state.counts = [count / 2 for count in state.counts]
        self._seen[kind] += len(times)

    def judge_gaps(self) -> None:
        """Before finished pages leave: gaps that chance cannot explain make them unlabelled.

        This finds the outages that are over by the time that they are read.
        """
        state, join = self.state, self._join
        finished = [page.time for page in join.finished]
        due = [gap for gap in state.gaps if finished and gap[0] < finished[-1]]
        times = sorted([*finished, *join.page_times_after(due[0][0])]) if due else []
        counted = 0
        for start, end in [*due, (2**62, 0)]:
            before = join.finished[counted : (counted := bisect_right(finished, start))]
            known = [page.labels for page in before if not state.blind or self.labelled(page.time)]
            pages, clicks = state.closed[0] + len(known), state.closed[1] + b"".join(known).count(1)
            state.closed = [pages, clicks] if pages < _RATE_MEMORY else [pages / 2, clicks / 2]
            within = bisect_left(times, end) - bisect_right(times, start)
            if clicks >= _SURPRISE and within * min(_TOP_RATE, clicks / pages) >= _SURPRISE:
                state.blind.append((start, end))
        del state.gaps[: len(due)]

    def saw_end(self, kind: int, time: int) -> None:
        state = self.state
        state.ends[kind] = time
        state.times[kind] = max(state.times[kind], time)
        state.silent_since[kind] = 0
        if kind == CLICKS:
            state.blind = [(start, min(end, time + 1)) for start, end in state.blind]

    def tick(self, now: int, at_end: tuple[bool, bool]) -> None:
        """Takes note of which topics the broker said, after `now`, had nothing more to read."""
        state, join, marks = self.state, self._join, self._marks
        mark = _Mark(now, tuple(self._seen), state.times[PAGES])
        while len(marks) > 1 and marks[1].wall <= now - self._config.quiet:
            marks.popleft()
        before = marks[0] if marks else mark
        self.pages_quiet, clicks_quiet = (
            at_end[k] and before.seen[k] == mark.seen[k] and before.wall <= now - self._config.quiet
            for k in (PAGES, CLICKS)
        )
        anchor = self._anchor
        if anchor is None or anchor.seen[PAGES] != mark.seen[PAGES] or not at_end[PAGES]:
            anchor = self._anchor = mark
            self._page_seen = now
        if self.pages_quiet:
            self._run_on(now, anchor, clicks_quiet)
        behind = state.times[CLICKS] < before.page_time
        if clicks_quiet and behind and not self._clicks_missing(now):
            state.times[CLICKS] = before.page_time
        marks.append(mark._replace(page_time=state.times[PAGES]))
        state.blind = [span for span in state.blind if span[1] > join.closed]

    def _run_on(self, now: int, anchor: _Mark, clicks_quiet: bool) -> None:
        """With no pages coming, their time runs at the wall clock's pace while anything waits."""
        state, join = self.state, self._join
        time = state.times[PAGES]
        if clicks_quiet:  # the two topics' last records vouch for each other
            time = max(time, min(state.last))
        pages = join.buffer.lane(PAGES)
        if pages and not join.open:  # believing it closes no other page
            time = max(time, pages[0].time)
        window = self._config.window
        leap = state.times[PAGES] and state.times[PAGES] + window < time < now - window
        if leap and now - self._page_seen < window:  # a backfill may go on from before it
            time = state.times[PAGES]
        if time > state.times[PAGES]:  # it has run on while that record waited to be believed
            time += min(now - anchor.wall, self._config.quiet)
        waiting = join.open or join.buffer or join.waiting
        paced = anchor.page_time + now - anchor.wall
        if not (waiting and anchor.page_time) or time > paced or self._pages_missing(now):
            self._anchor = anchor._replace(wall=now, page_time=time)
            paced = time
        state.times[PAGES] = paced

    def _latest(self, kind: int) -> int:
        """The time of a topic's last record, unless that looks like a wrong clock."""
        heard, last = self.state.heard[kind], self.state.last[kind]
        return last if not heard or heard < last <= heard + self._config.window else heard

    def _pages_missing(self, now: int) -> bool:
        since = self._latest(PAGES)
        orphans = sum(
            click.time > since for cs in self._join.waiting.values() for click in cs.values()
        )
        return self._hold(PAGES, now, orphans >= _SURPRISE)

    def _clicks_missing(self, now: int) -> bool:
        state = self.state
        since = self._latest(CLICKS)
        missing = bool(state.silent_since[CLICKS]) or self._too_few_clicks(since, 2**62)
        held = self._hold(CLICKS, now, missing)
        if missing and not held and (since, 2**62) not in state.blind:
            state.blind.append((since, 2**62))
        return held

    def _hold(self, kind: int, now: int, missing: bool) -> bool:
        silent_since = self.state.silent_since
        silent_since[kind] = (silent_since[kind] or now) if missing else 0
        return missing and now - silent_since[kind] < self._config.outage

    def _clicks_resumed(self, time: int) -> None:
        """Delayed clicks take up where they stopped. If they skip a span, its clicks are lost."""
        state = self.state
        since = self._latest(CLICKS)
        state.blind = [(start, min(end, time)) for start, end in state.blind]
        # With few clicks seen, the rate is a guess: only a long wait makes it an outage.
        waited = self._marks[-1].wall - state.silent_since[CLICKS] if self._marks else 0
        sure = state.counts[CLICKS] >= _SURPRISE or min(waited, time - since) > self._config.window
        if sure and self._too_few_clicks(since, time):
            state.blind.append((since, time))

    def _too_few_clicks(self, start: int, end: int) -> bool:
        """Whether the pages between two times should have drawn many clicks."""
        times = list(self._join.page_times_after(start))
        pages, clicks = self.state.counts
        rate = min(_TOP_RATE, (clicks + 1) / (max(0, pages - len(times)) + 1 / _TOP_RATE))
        return rate * sum(time < end for time in times) >= _SURPRISE
