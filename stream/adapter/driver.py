"""Drives the reshaper from Kafka, exactly once.

Events, rejects and the reshaper's state, which holds the input positions, commit in one
transaction. After any failure, memory is dropped and the state is read back. No consumer group is
joined: one transactional id lets only the newest adapter write.
"""

import contextlib
import logging
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable

import msgspec
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition

from clickloop.config import Config
from clickloop.duration import wall_time
from clickloop.errors import ClickloopError
from clickloop.events import END_MARKER, PULSE_MARKER
from clickloop.kafka import TIMEOUT, Kafka
from clickloop.reader import end_offset
from clickloop.records import Reject, encode, unreadable
from clickloop.signals import Signals
from stream.adapter import metrics
from stream.adapter.reshaper import Checkpoint, Reshaper
from stream.adapter.sample import as_record
from stream.adapter.start import check_sources, present_lanes, read_state, skip_deleted
from stream.transactions import transactional_producer

_BATCH = 2000  # records
_PROBE, _COMMIT, _PULSE, _RECOUNT = 250, 500, 1000, 5000  # ms between two of each

_log = logging.getLogger("clickloop")


class Adapter:
    def __init__(self, config: Config, on_reject: Callable[[Reject], None]) -> None:
        self._config = config
        self._on_reject = on_reject
        self._kafka = Kafka(config)
        self._topics = config.adapter.topics
        check_sources(config, self._kafka)
        self._partitions = self._kafka.ensure_topics()
        self._name = uuid.uuid4().hex
        self._claimed = False
        self._drained_at = self._pulsed = self._pulsed_time = self._time = 0
        self._flowing = False
        self._silent: set[str] = set()
        self.counts: Counter[str] = Counter()

    def run(self, signals: Signals) -> None:
        """Until it is told to stop, or has drained the topics."""
        while not signals.stop:
            try:
                self._start()
                try:
                    if self._pump(signals):
                        return
                except KafkaException:
                    with contextlib.suppress(KafkaException):
                        self._producer.abort_transaction(2)  # or its timeout is waited for
                    raise
                finally:
                    self._consumer.close()
            except KafkaException as failure:
                error = failure.args[0]
                if "AUTHORIZATION" in error.name():
                    raise ClickloopError(
                        f"Kafka refused the adapter ({error.str()}): run `clickloop check`"
                    ) from None
                if error.code() in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.INVALID_RECORD):
                    raise ClickloopError(
                        f"a topic refused a record ({error.str()}): run `clickloop check`"
                    ) from None
                _log.warning("starting again from the last commit: %s", error.str())
                metrics.RECOVERIES.inc()
                time.sleep(0.5)

    def _start(self) -> None:
        self._flowing = False
        config, kafka, topic = self._config, self._kafka, self._kafka.topic("adapter")
        try:
            if self._claimed and read_state(kafka, only_progress=True)[1].owner != self._name:
                raise ClickloopError(
                    "another `clickloop feed --topics` has taken over: run only one"
                )
            self._producer = transactional_producer(kafka, f"{topic}-writer", quiet=True)
            stored, progress = read_state(kafka)
            self._reshaper = Reshaper(config, stored, present_lanes(config, kafka, progress))
        except (msgspec.DecodeError, KeyError) as error:
            raise unreadable(topic, error) from None
        self._lanes = {
            (self._topics[ln.kind], ln.partition): ln for ln in self._reshaper.clock.lanes
        }
        self._reshaper.gatherer.counts["lost"] += skip_deleted(kafka, self._lanes)
        self._reshaper.progress.owner = self._name
        self._commit()
        self._claimed = True
        self._paused: set[tuple[str, int]] = set()
        self._consumer = kafka.consumer(
            {"queued.max.messages.kbytes": 16_384, "auto.offset.reset": "error"}
        )
        self._consumer.assign(
            [TopicPartition(*p, ln.position or OFFSET_BEGINNING) for p, ln in self._lanes.items()]
        )
        _log.info("adapting %s", " and ".join(self._topics))

    def _pump(self, signals: Signals) -> bool:
        """Returns false if it must start again, because the topics have changed."""
        reshaper, probed = self._reshaper, 0
        committed = recounted = wall_time()
        while not signals.stop:
            self._take(self._consumer.consume(_BATCH, 0.1))
            now, answered = wall_time(), False
            event_time = reshaper.advance(now)
            if now - probed >= _PROBE:
                probed, answered = now, self._probe(now)
                # Time stands still behind a partition with no leader, or a hanging transaction.
                moving = event_time > self._pulsed_time or reshaper.clock.rest is not None
                self._flowing, self._time = answered and moving, event_time
            self._pace()
            if signals.drain:
                reshaper.clock.waits_out_silence = False
                self._drained_at = self._drained_at or now + self._config.adapter.gather
                if event_time > self._drained_at or (answered and reshaper.finish(now)):
                    break
            if answered and now - committed >= _COMMIT:
                metrics.TIME.set(max(0, event_time) / 1000)
                self._commit()
                committed = wall_time()
            if answered and now - recounted >= _RECOUNT:
                recounted = now
                lanes = present_lanes(self._config, self._kafka)
                if {ln.identity for ln in lanes} != {ln.identity for ln in self._lanes.values()}:
                    self._commit()
                    return False
        self._commit()
        return True

    def _take(self, messages: list[Message]) -> None:
        runs: dict[tuple[str, int], list[Message]] = defaultdict(list)
        for message in messages:
            error, place = message.error(), (message.topic() or "", message.partition() or 0)
            if error and error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise KafkaException(error)  # retention has overtaken it: `_start` says by how much
            if not error or end_offset(message) is not None:
                runs[place].append(message)
        for place, run in runs.items():
            lane = self._lanes[place]
            self._reshaper.add(lane, [as_record(m) for m in run if not m.error()], wall_time())
            if run[-1].error():  # the end may lie past markers and aborted records
                lane.position = max(lane.position, run[-1].offset() or 0)

    def _probe(self, now: int) -> bool:
        """Asks the brokers where the topics end: only their word shows that a lane is quiet."""
        reshaper, gatherer = self._reshaper, self._reshaper.gatherer
        try:
            ends = self._kafka.ends(list(self._lanes), timeout=2)
        except KafkaException:
            self._flowing = False
            self._commit()  # if Kafka is away this fails, and nothing piles up meanwhile
            return False
        reshaper.probe(now, [ends[place] for place in self._lanes])
        for place, lane in self._lanes.items():
            metrics.LAG.labels(*place).set(max(0, ends[place] - lane.position))
        metrics.HELD.set(len(gatherer.queue) + len(gatherer.strays))
        metrics.REMEMBERED.set(len(gatherer.pages))
        for kind, topic in enumerate(self._topics):
            silent = reshaper.clock.holding(kind, now) and self._at_end(kind, ends)
            metrics.OUTAGE.labels(topic).set(silent)
            if silent and topic not in self._silent:
                _log.warning("%s has gone silent: time is held for it, up to join.outage", topic)
            (self._silent.add if silent else self._silent.discard)(topic)
        return True

    def _at_end(self, kind: int, ends: dict[tuple[str, int], int]) -> bool:
        return all(ln.position >= ends[p] for p, ln in self._lanes.items() if ln.kind == kind)

    def _pace(self) -> None:
        clock, slowest = self._reshaper.clock, min(lane.time for lane in self._lanes.values())
        ahead = {
            place
            for place, lane in self._lanes.items()
            if clock.too_far_ahead(lane, slowest, place in self._paused)
        }
        if ahead != self._paused:
            self._consumer.pause([TopicPartition(*place) for place in ahead - self._paused])
            self._consumer.resume([TopicPartition(*place) for place in self._paused - ahead])
            self._paused = ahead

    def _commit(self) -> None:
        checkpoint = self._reshaper.checkpoint()
        pulse = self._flowing and not self._silent and wall_time() - self._pulsed >= _PULSE
        if checkpoint or pulse:
            checkpoint = checkpoint or Checkpoint([], 0, [], [], Counter())
            self._producer.begin_transaction()
            self._write(checkpoint)
            if pulse:
                self._pulsed, self._pulsed_time = wall_time(), self._time
                for number in range(self._partitions):
                    self._producer.produce(self._kafka.inputs[0], PULSE_MARKER, None, number)
            self._producer.commit_transaction(TIMEOUT)
            self.counts += checkpoint.counts
            for outcome, number in checkpoint.counts.items():
                metrics.OUTCOMES[outcome].inc(number)
            for reject in checkpoint.rejects:
                self._on_reject(reject)
        if self._flowing or self._silent or not self._claimed:
            metrics.UP_TO_DATE.set_to_current_time()

    def _write(self, checkpoint: Checkpoint) -> None:
        kafka, produce = self._kafka, self._producer.produce
        for key, value in checkpoint.state:
            produce(kafka.topic("adapter"), value, key, 0)
        for kind, key, value in checkpoint.events:
            produce(kafka.inputs[kind], value, key)
        for reject in checkpoint.rejects:
            produce(kafka.topic("rejects"), encode(reject), reject.origin.encode())
        if checkpoint.end_of_feed:
            self._producer.flush(TIMEOUT)  # keyed records may not have been given a partition yet
            for topic in kafka.inputs:
                for number in range(self._partitions):
                    produce(topic, END_MARKER + b"%d" % checkpoint.end_of_feed, None, number)
