"""Drives the join from files."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

import msgspec

from clickloop.config import Config
from clickloop.duration import Duration
from clickloop.events import CLICKS, PAGES
from clickloop.history import NO_HISTORY, History
from clickloop.records import Auction, Reject
from stream.arrivals import NO_PAST
from stream.files.hashed import FileAdHasher
from stream.files.logs import Event
from stream.history import Histories
from stream.intake import Intake
from stream.join import Join

_STEP = 1000  # events between two moves of event time

_decode = msgspec.msgpack.Decoder(History).decode


class FileJoin:
    def __init__(self, config: Config, reject: Callable[[Reject], None]) -> None:
        self._intake = Intake(config, "json", FileAdHasher)
        # With no times, a click comes with its page, and no window of pages need be held.
        settings = config.join if config.source.time else replace(config.join, window=Duration(0))
        self._join = Join(settings, Histories(settings))
        self._reject = reject
        self._users_limit = 100_000
        self.counts = self._join.counts
        self.finished = False  # whether the events came to their end

    def run(self, events: Iterable[Event]) -> Iterator[Auction]:
        """The pages that events in time order make, in order of time, request and user."""
        join, time, unread = self._join, 0, iter(events)
        while step := list(islice(unread, _STEP)):
            time = step[-1].time
            for kind in (PAGES, CLICKS):
                self._add(kind, [event for event in step if event.kind == kind])
            if len(step) == _STEP:
                join.advance(time)
                yield from self._collect()
        join.drain(time)
        yield from self._collect()
        self.finished = True

    def _add(self, kind: int, events: list[Event]) -> None:
        unchecked = [event for event in events if not event.checked]
        records = [event.data for event in unchecked]
        sifted = iter(self._intake.sift(kind, records, lambda place: unchecked[place].origin))
        for place, fault in self._join.add(kind, [e.checked or next(sifted) for e in events]):
            self._reject(Reject(fault, events[place].origin, events[place].data))
            self.counts["rejected"] += 1
            self.counts["rejected_pages"] += kind == PAGES

    def _collect(self) -> Iterator[Auction]:
        join = self._join
        first = self.counts["pages"] + 1
        self.counts["pages"] += len(join.finished)
        self.counts["examples"] += sum([len(page.labels) for page in join.finished])
        for sequence, page in enumerate(join.finished, first):
            body, past = page.body, page.past
            assert isinstance(body, Auction) and isinstance(past, bytes)
            out = body.page
            out.ad_ids, out.past = (
                list(out.ad_ids),
                NO_HISTORY if past is NO_PAST else _decode(past),
            )
            out.labels, out.sequence = page.labels, sequence
            yield body
        for reject in join.rejects:
            self._reject(reject)
        self.counts["rejected"] += len(join.rejects)
        for collected in (join.opened, join.finished, join.rejects, join.touched):
            collected.clear()
        join.histories.changed.clear()
        if len(join.histories.users) > self._users_limit:
            join.histories.drop_idle(join.time)
            self._users_limit = max(self._users_limit, 2 * len(join.histories.users))
