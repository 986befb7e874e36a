"""Drives the join from files."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from clickloop.config import Config
from clickloop.duration import Duration
from clickloop.events import CLICKS, PAGES
from clickloop.history import NO_HISTORY, History
from clickloop.records import Auction, Page, Reject
from stream.arrivals import PageArrival
from stream.files.hashed import FileAdHasher
from stream.files.logs import Event
from stream.history import FileHistories
from stream.intake import Intake
from stream.join import Join

_STEP = 1000  # events between two moves of event time


class FileJoin:
    def __init__(self, config: Config, reject: Callable[[Reject], None]) -> None:
        self._intake = Intake(config, "json", FileAdHasher)
        # With no times, a click comes with its page, and no window of pages need be held.
        settings = config.join if config.source.time else replace(config.join, window=Duration(0))
        self._histories = FileHistories(settings)
        self._join = Join(settings, self._histories)
        self._reject = reject
        self._users_limit = 100_000
        self.counts = self._join.counts
        self.finished = False  # whether the events came to their end

    def run(self, events: Iterable[Event]) -> Iterator[Auction]:
        """The pages that events in time order make, in order of time, request and user."""
        return chain.from_iterable(self._steps(events, True))

    def pages(self, events: Iterable[Event]) -> Iterator[Page]:
        """Like `run`, but no impression is held while its page's window is open."""
        return (own.page for step in self._steps(events, False) for own in step)

    def _steps(self, events: Iterable[Event], impressions: bool) -> Iterator[list[Auction]]:
        join, time, unread = self._join, 0, iter(events)
        while step := list(islice(unread, _STEP)):
            time, full = step[-1].time, len(step) == _STEP
            for kind in (PAGES, CLICKS):
                self._add(kind, [event for event in step if event.kind == kind], impressions)
            step.clear()
            if full:
                join.advance(time)
                yield self._collect()
        join.drain(time)
        yield self._collect()
        self.finished = True

    def _add(self, kind: int, events: list[Event], impressions: bool) -> None:
        unchecked = [event for event in events if not event.checked]
        records = [event.data for event in unchecked]
        sifted = iter(self._intake.sift(kind, records, lambda place: unchecked[place].origin))
        arrivals = [event.checked or next(sifted) for event in events]
        for own in arrivals if kind == PAGES and not impressions else ():
            if type(own) is PageArrival and type(own.body) is Auction:
                own.body.impression = b""
        for place, fault in self._join.add(kind, arrivals):
            self._reject(Reject(fault, events[place].origin, events[place].data))
            self.counts["rejected"] += 1
            self.counts["rejected_pages"] += kind == PAGES

    def _collect(self) -> list[Auction]:
        join, auctions = self._join, []
        for sequence, page in enumerate(join.finished, self.counts["pages"] + 1):
            body, past = page.body, page.past
            assert isinstance(body, Auction)
            out = body.page
            out.ad_ids, out.past = list(out.ad_ids), past if type(past) is History else NO_HISTORY
            out.labels, out.sequence = page.labels, sequence
            auctions.append(body)
        self.counts["pages"] += len(join.finished)
        self.counts["examples"] += sum([len(page.labels) for page in join.finished])
        for reject in join.rejects:
            self._reject(reject)
        self.counts["rejected"] += len(join.rejects)
        for collected in (join.opened, join.finished, join.rejects, join.touched):
            collected.clear()
        if len(self._histories.users) > self._users_limit:
            self._histories.drop_idle(join.time)
            self._users_limit = max(self._users_limit, 2 * len(self._histories.users))
        return auctions
