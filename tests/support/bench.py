"""One partition of the join, with dictionaries for Kafka and a wall clock that the test sets."""

import msgpack
import msgspec

from clickloop.bundle import unbundled
from clickloop.config import Config, FeaturesConfig, JoinConfig
from clickloop.events import CLICKS, END_MARKER, PAGES
from clickloop.records import Reject
from stream.intake import Intake
from stream.partition import Partition
from tests.support.traffic import T0


class Table(dict):
    def items(self, start=b""):
        return sorted(item for item in super().items() if item[0] >= start)

    def apply(self, writes):
        for key, value in writes:
            if value is None:
                self.pop(key, None)
            else:
                self[key] = value


class Bench:
    def __init__(self, now=T0 + 10**10, features=None, **join):
        self.config = JoinConfig(**join)
        self.features = features or FeaturesConfig()
        self.now = now
        self.changelog, self.histories = Table(), Table()
        self.pages, self.rejects, self.counts = [], [], {}
        self.restart()

    def restart(self):
        self._emitted = []
        intake = Intake(Config(features=self.features, join=self.config), "msgpack")
        self.partition = Partition(self.config, intake, self.changelog, self.histories, users=3)

    def send(self, kind, *events):
        packed = [e if isinstance(e, bytes) else msgpack.packb(e) for e in events]
        self.partition.add(kind, packed, "topic[0]@{}".format)
        self.advance()

    def advance(self):
        while not self.partition.advance(self.now):
            self.commit()
        self._emitted += self.partition.emit(least=3).examples

    def wait(self, milliseconds, at_end=(True, True), step=1000):
        for _ in range(milliseconds // step):
            self.now += step
            self.partition.clock.tick(self.now, at_end)
            self.advance()
            self.commit()

    def end(self, time):
        for kind in (PAGES, CLICKS):
            self.send(kind, END_MARKER + b"%d" % time)
        self.commit()

    def commit(self):
        if checkpoint := self.partition.checkpoint():
            self.changelog.apply(checkpoint.changelog)
            self.histories.apply(checkpoint.histories)
            examples, self._emitted = self._emitted + checkpoint.examples, []
            self.pages += unbundled(value for _, value in examples)
            self.rejects += [msgspec.msgpack.decode(v, type=Reject) for _, v in checkpoint.rejects]
            for name, count in checkpoint.counts.items():
                self.counts[name] = self.counts.get(name, 0) + count

    @property
    def examples(self):
        return [page.readable() for page in self.pages]
