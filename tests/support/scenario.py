"""Random traffic, sent in parts while things go wrong, and checked against the reference."""

from clickloop.bundle import unbundled
from clickloop.reader import read_to_end
from tests.support.reference import reference_join
from tests.support.site import until
from tests.support.traffic import MINUTE, interleaved, last_time, random_events

WINDOW = MINUTE


class Scenario:
    def __init__(self, site, parts, pages_each=300, seed=0):
        # The tests' pauses must not pass for quiet topics: time moves with the events alone.
        site.set(join__window="1m", join__quiet="1h")
        self.site = site
        self.pages, self.clicks = random_events(seed, parts * pages_each, WINDOW, users=50)
        self._events = interleaved(self.pages, self.clicks, disorder=4000, seed=seed)
        self._size = len(self._events) // parts + 1

    def send(self):
        part, self._events = self._events[: self._size], self._events[self._size :]
        self.site.send(part)

    def step(self):
        self.send()
        self.site.caught_up()

    def strike(self, worker):
        """Sends traffic until a faulty worker's fault has come."""
        self.send()
        until(lambda: not worker.running, what="for the fault")

    def check(self, seconds=45):
        site = self.site
        site.send(self._events, end=last_time(self.pages, self.clicks))
        examples = site.examples(seconds)
        assert examples == reference_join(self.pages, self.clicks, WINDOW)
        kafka, sequences = site.kafka, {}
        for message in read_to_end(kafka, kafka.topic("auctions")):
            for record in unbundled([message.value()]):
                sequences.setdefault(message.partition(), []).append(record.page.sequence)
        assert all(run == list(range(1, len(run) + 1)) for run in sequences.values())
        assert sum(map(len, sequences.values())) == len(examples)
        origins = [message.key() for message in read_to_end(kafka, kafka.topic("rejects"))]
        assert len(origins) == len(set(origins)) > 0
