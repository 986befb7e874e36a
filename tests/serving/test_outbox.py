"""Events on their way from the server to Kafka."""

import socket

import pytest

from clickloop.reader import read_to_end
from serving.metrics import UNLOGGED
from serving.outbox import Outbox
from serving.unsent import Unsent
from tests.support.site import until

EVENTS = [(n % 2, b"user", b"event %d" % n) for n in range(7)]


@pytest.fixture
def away(site):
    """The site's settings, with a broker that does not answer."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        brokers = site.config.kafka.brokers
        site.set(kafka__brokers=f"127.0.0.1:{closed.getsockname()[1]}")
        site.set(kafka__client__queue_buffering_max_messages=len(EVENTS))
        config = site.config
        site.set(kafka__brokers=brokers, kafka__client__queue_buffering_max_messages=3)
        site.kafka.ensure_topics()
        yield config


def delivered(site, outbox):
    until(lambda: outbox.tend() or not list(outbox.folder.glob("*.msgpack")))
    assert outbox.close() == 0
    return [
        (kind, message.key(), message.value())
        for kind, topic in enumerate(site.kafka.inputs)
        for message in read_to_end(site.kafka, topic)
    ]


def test_what_cannot_be_held_is_counted_and_the_rest_goes_with_another_server(site, away, caplog):
    first, before = Outbox(away), UNLOGGED._value.get()
    assert [first.send(*event) for event in EVENTS + EVENTS[:2]] == [True] * 7 + [False] * 2
    assert "events could not be logged" in caplog.text
    second = Outbox(site.config)  # which has room for only three at a time
    assert second._waiting() == 0
    assert first.close(patience=0.1) == 7
    assert delivered(site, second) == sorted(EVENTS)
    assert UNLOGGED._value.get() - before == 2


def test_a_failed_producers_events_go_with_the_next(site, away):
    outbox, before = Outbox(away), UNLOGGED._value.get()
    assert all(outbox.send(*event) for event in EVENTS)
    outbox._kafka = site.kafka
    outbox._producer.purge()  # as librdkafka does on a fatal error
    assert delivered(site, outbox) == sorted(EVENTS)
    assert UNLOGGED._value.get() == before


def test_with_no_room_on_disk_events_are_still_sent(site, caplog):
    site.kafka.ensure_topics()
    site.write(".clickloop", "a file, where the folder should be")
    outbox = Outbox(site.config)
    assert all(outbox.send(*event) for event in EVENTS)
    assert delivered(site, outbox) == sorted(EVENTS)
    assert "in memory alone" in caplog.text


def test_a_file_cut_anywhere_gives_its_whole_events_and_a_foreign_one_is_kept(tmp_path, caplog):
    file, ends = Unsent.new(tmp_path), []
    for event in EVENTS:
        file.add(event)
        (path,) = tmp_path.iterdir()
        ends.append(path.stat().st_size)
    data = path.read_bytes()
    file.close()
    for cut in range(len(data) + 1):
        path.write_bytes(data[:cut])
        (found,) = Unsent.abandoned(tmp_path)
        assert list(found.backlog) == EVENTS[: sum(end <= cut for end in ends)]
        found.close()
    path.write_bytes(data.replace(b"unsent/1", b"unsent/9"))
    for found in Unsent.abandoned(tmp_path):
        assert found.sent
        found.close()
    assert [path.suffix for path in tmp_path.iterdir()] == [".unreadable"]
    assert "newer clickloop" in caplog.text
