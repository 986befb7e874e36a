"""What producers send to a real worker, right and wrong."""

import json

import confluent_kafka
import msgpack
import pytest
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic

from clickloop import Producer
from clickloop.errors import BadRecord
from clickloop.events import CLICKS, PAGES
from clickloop.reader import read_to_end
from tests.support.reference import in_order, reference_join
from tests.support.site import ROOT, until
from tests.support.traffic import MINUTE, T0, click, interleaved, last_time, page, random_events


def stock_producer(site, **settings):
    site.kafka.ensure_topics()
    return confluent_kafka.Producer({"bootstrap.servers": site.kafka.brokers, **settings})


def key(event):
    return str(event["request_id"] if event["user_id"] is None else event["user_id"])


def test_json_from_a_transactional_producer_with_javas_partitioner(site):
    site.set(kafka__format="json", kafka__partitions=3)
    pages, clicks = random_events(1, 600, users=200)
    settings = {"transactional.id": site.config.kafka.prefix, "partitioner": "murmur2_random"}
    producer, topics = stock_producer(site, **settings), site.kafka.inputs
    producer.init_transactions()
    events = interleaved(pages, clicks)
    for start in range(0, len(events), 200):
        for finish in (producer.commit_transaction, producer.abort_transaction):
            producer.begin_transaction()
            for kind, event in events[start : start + 200]:
                if finish == producer.abort_transaction:
                    event = event | {"request_id": f"aborted {event['request_id']}"}
                producer.produce(topics[kind], json.dumps(event), key(event))
            producer.flush()
            finish()
    site.worker()
    site.caught_up()  # though both topics end in aborted records and a marker
    site.send([], end=last_time(pages, clicks))
    assert site.examples() == reference_join(pages, clicks, 10 * MINUTE)
    assert in_order(site.lines("examples")) == site.examples()


def test_live_events_leave_by_the_wall_clock_and_bad_ones_show_in_status(site):
    site.set(join__window="1s", join__grace="200ms", join__quiet="500ms")
    worker = site.worker()
    with Producer(site.config) as producer:
        with pytest.raises(BadRecord, match="ad_id"):
            producer.click({"request_id": "r1"})
        producer.impression({"request_id": "r1", "user_id": 7, "ads": [{"ad_id": "a"}]})
        producer.click({"request_id": "r1", "user_id": "7", "ad_id": "a"})
        for junk in (b"\x1b[2J", b"\x1b[2J", None):
            producer.produce(site.kafka.inputs[PAGES], junk)
    until(lambda: site.metric(worker, "join_pages_total"))
    assert [example["ads"] for example in site.lines("examples")] == [
        [{"ad_id": "a", "clicked": 1}]
    ]
    status = site.json("status")
    assert [cause["count"] for cause in status["causes"]] == [2, 1]
    assert [service["pid"] for service in status["services"]] == [worker.process.pid]
    text = site.run("status").stdout
    assert "the record is empty" in text and "\x1b" not in text
    assert len(site.lines("rejects")) == 3

    def history():
        topic = site.kafka.topic("histories")
        return {m.key(): m.value() for m in read_to_end(site.kafka, topic)}[b"7"]

    assert history()
    site.run("forget", "7")
    until(lambda: history() is None)


def test_a_backlog_on_one_topic_waits_in_kafka_and_gets_its_clicks(site):
    site.set(kafka__partitions=1, join__quiet="300ms")
    pages = [page(n, n % 500, 1500 * n, "a") for n in range(60_000)]  # a day of them
    clicks = [click(n, n % 500, 1500 * n + 9, "a") for n in range(0, 60_000, 10)]
    site.send((PAGES, event) for event in pages)
    worker = site.worker()
    until(lambda: site.metric(worker, "join_outage", topic="clicks"))
    assert site.metric(worker, "join_buffered_events") <= 50_000  # the read-ahead and two batches
    assert site.metric(worker, "join_pages_total") == 0
    site.send(((CLICKS, event) for event in clicks), end=last_time(pages, clicks))
    assert site.examples() == reference_join(pages, clicks, 10 * MINUTE)


def stopped_with(worker, *words):
    until(lambda: not worker.running)
    assert worker.process.returncode == 1
    message = worker.log.read_text().splitlines()[-1]
    assert all(word in message for word in words), message


@pytest.mark.parametrize("fault", ["mixed partitioners", "no keys"])
def test_topics_that_are_not_partitioned_alike_stop_the_worker(site, fault):
    pages, clicks = random_events(2, 300, users=100)
    site.send((PAGES, event) for event in pages)
    producer = stock_producer(site, partitioner="murmur2_random")
    for event in clicks:
        own = key(event) if fault == "mixed partitioners" else None
        producer.produce(site.kafka.inputs[CLICKS], msgpack.packb(event), own)
    producer.flush()
    site.send([], end=last_time(pages, clicks))
    cause = "murmur2" if fault == "mixed partitioners" else "not keyed"
    stopped_with(site.worker(), "not partitioned alike", cause, "Key every record")
    assert site.lines("examples") == []


def test_unequal_partition_counts_stop_the_worker(site):
    kafka = site.kafka
    topics = [NewTopic(topic, count) for topic, count in zip(kafka.inputs, (2, 3), strict=True)]
    for future in kafka.admin.create_topics(topics).values():
        future.result()
    stopped_with(site.worker(), "has 3 partitions", "same count")


def test_changed_partition_counts_stop_the_worker_and_keep_it_stopped(site):
    kafka, worker = site.kafka, site.worker()
    until(lambda: site.metric(worker, "join_partitions"))
    for future in kafka.admin.create_partitions(
        [NewPartitions(t, 3) for t in kafka.inputs]
    ).values():
        future.result()
    stopped_with(worker, "from 2 partitions to 3", "kafka.prefix")
    stopped_with(site.worker(), "has 2 partitions", "kafka.prefix")


def test_every_topic_states_its_retention(site):
    site.set(kafka__retention="2d")
    kafka = site.kafka
    kafka.ensure_topics()

    def setting(topic, name):
        (future,) = kafka.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return future.result()[name].value

    for topic in (*kafka.inputs, *map(kafka.topic, ("examples", "auctions", "rejects"))):
        assert setting(topic, "retention.ms") == str(2 * 86_400_000)
    assert setting(kafka.topic("histories"), "retention.ms") == str(5 * 86_400_000)
    assert setting(kafka.topic("histories"), "cleanup.policy") == "compact,delete"


def test_the_example_agent_sees_every_page(site):
    pages = [page(n, n, n, "a", "b") for n in range(50)]
    site.send(interleaved(pages, [click(7, 7, 60, "b")]), end=T0 + 60)
    worker = site.worker("click_log", PYTHONPATH=str(ROOT / "examples/agent"))
    until(lambda: site.metric(worker, "shown_ads_total") == 100)
    assert "user 7 clicked b" in worker.log.read_text()
