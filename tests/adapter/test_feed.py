"""`clickloop feed --topics` on a real broker."""

import json
import time
from types import SimpleNamespace

import msgpack
import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

from clickloop import ClickloopError
from clickloop.config_file import load_config
from clickloop.events import END_MARKER, PULSE_MARKER
from clickloop.reader import read_to_end
from stream.adapter.driver import Adapter
from tests.adapter.foreign import SETTINGS, check_events, records, traffic
from tests.support.reference import reference_join
from tests.support.site import until
from tests.support.traffic import MINUTE

# Dies with its first events in Kafka, either side of their commit.
FAULTY = """
import os, sys
from infra.cli import main
from stream.adapter.driver import Adapter

write, committed = Adapter._write, sys.argv.pop(1) == "committed"

def write_and_die(self, checkpoint):
    write(self, checkpoint)
    if checkpoint.events:
        self._producer.commit_transaction() if committed else self._producer.flush()
        os.kill(os.getpid(), 9)

Adapter._write = write_and_die
main()
"""


def make_topics(site, counts):
    site.write("clickloop.toml", SETTINGS.format(prefix=site.config.kafka.prefix))
    kafka, topics = site.kafka, site.config.adapter.topics
    for future in kafka.admin.create_topics(list(map(NewTopic, topics, counts))).values():
        future.result()
    until(lambda: len(kafka.places(*topics)) == sum(counts))


def write(site, rows):
    producer, topics = site.kafka.producer(), site.config.adapter.topics
    for written, kind, partition, data in rows:
        producer.produce(topics[kind], data, b"%d" % (written % 7), partition)
    assert producer.flush(30) == 0


def sent(site, kind):
    """Checks on the way that each partition is in time order."""
    events, times = [], {}
    for message in read_to_end(kafka := site.kafka, kafka.inputs[kind]):
        if not message.value().startswith((END_MARKER, PULSE_MARKER)):
            events.append(event := msgpack.unpackb(message.value()))
            assert event["time"] >= times.get(message.partition(), 0)
            times[message.partition()] = event["time"]
    return events


def test_kills_a_rival_and_new_partitions_leave_each_event_once_and_in_order(site):
    pages, clicks = traffic(5, 2000)
    rows = records(pages, clicks, (3, 5))
    rows.insert(100, (0, 0, 1, b"\xff not a record"))
    make_topics(site, (3, 5))
    site.set(join__quiet="60s")  # the pauses between these writes are not quiet topics
    for number, moment in enumerate(["committed", "flushed"]):
        write(site, rows[number * 1500 : (number + 1) * 1500])
        killed = site.start("python", "-c", FAULTY, moment, "feed", "--topics")
        assert killed.process.wait(60) == -9

    first = site.start("clickloop", "feed", "--topics")
    until(lambda: site.metric(first, "adapter_remembered_pages"))
    second = site.start("clickloop", "feed", "--topics")
    until(lambda: "adapting" in second.log.read_text())
    write(site, rows[3000:4500])
    assert first.process.wait(60) == 1 and "taken over" in first.last_lines(1)[0]
    until(lambda: site.metric(second, "adapter_records_total") == 1500)
    kafka, topic = site.kafka, site.config.adapter.impressions
    site.worker()
    kafka.admin.create_partitions([NewPartitions(topic, 4)])[topic].result()
    until(lambda: second.log.read_text().count("adapting") == 2)
    second.stop()
    assert second.process.returncode == 0

    write(site, [(at, kind, p + (kind == 0), data) for at, kind, p, data in rows[4500:]])
    site.set(join__quiet="200ms")
    assert site.json("feed", "--topics", "--drain")["records"] == len(rows) - 4500
    check_events(sent(site, 0), sent(site, 1), pages, clicks)
    assert site.examples() == reference_join(pages, clicks, 10 * MINUTE)
    (reject,) = site.lines("rejects")
    assert reject["origin"].startswith(f"{topic}[1]@") and "not a record" in reject["data"]


def test_a_wrong_name_or_mapping_is_refused_and_deleted_records_are_counted(site):
    def drain(**settings):
        config = load_config(site.env | {f"CLICKLOOP_{k.upper()}": v for k, v in settings.items()})
        adapter = Adapter(config, pytest.fail)
        adapter.run(SimpleNamespace(stop=False, drain=True))
        return adapter.counts

    with pytest.raises(ClickloopError, match=r"adapter\.impressions"):
        drain()
    make_topics(site, (1, 1))
    write(site, rows := records(*traffic(6, 50), (1, 1)))
    for key, value, remedy in (
        ("adapter__clicks", "misspelt", "missing"),
        ("adapter__clicks", site.config.kafka.clicks, "names of their own"),
        ("source__clicks__time", "at", r"fits \[source.clicks\]"),
        ("source__user_id", "visitor.name", "check source.user_id"),
    ):
        with pytest.raises(ClickloopError, match=remedy):
            drain(**{key: value})
    site.set(join__quiet="100ms")
    counts = drain()
    assert (counts["records"], counts["pages"]) == (len(rows), 50)

    write(site, [row for row in rows if row[1] == 0][:7])
    kafka, place = site.kafka, TopicPartition(site.config.adapter.impressions, 0, OFFSET_END)
    kafka.admin.delete_records([place])[place].result()
    assert drain() == {"lost": 7}


def test_pages_stay_open_while_the_adapter_is_down(site):
    prefix = site.config.kafka.prefix
    site.set(adapter__impressions=f"{prefix}.shown", adapter__clicks=f"{prefix}.clicked")
    site.set(join__window="5s", join__grace="0", join__quiet="200ms", adapter__gather="0")
    kafka, topics = site.kafka, site.config.adapter.topics
    for future in kafka.admin.create_topics([NewTopic(topic, 1) for topic in topics]).values():
        future.result()
    worker, adapter = site.worker(), site.start("clickloop", "feed", "--topics")
    until(lambda: site.metric(worker, "join_partitions") and "adapting" in adapter.log.read_text())
    ids = {"request_id": "r1", "user_id": "u1", "time": int(time.time() * 1000)}
    write(site, [(0, 0, 0, json.dumps(ids | {"ads": [{"ad_id": "a7"}]}))])
    until(lambda: site.metric(worker, "join_records_total", topic="impressions") and sent(site, 0))
    adapter.process.kill()
    write(site, [(0, 1, 0, json.dumps(ids | {"ad_id": "a7", "time": ids["time"] + 900}))])
    time.sleep(7)
    site.start("clickloop", "feed", "--topics")
    (example,) = until(lambda: site.lines("examples"))
    assert example["ads"] == [{"ad_id": "a7", "clicked": 1}]
