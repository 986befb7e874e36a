import time
from concurrent.futures import ThreadPoolExecutor

import jgo
import pytest

from clickloop import ClickloopError
from clickloop.ports import free_port, port_is_free
from clickloop.reader import read_to_end
from infra.broker import java_command
from tests.support.site import until
from tests.support.traffic import page


def test_the_broker_makes_its_topics_keeps_its_data_and_stops_cleanly(folder):
    folder.set(home=folder.path / "på disk")
    for count in (1, 2):
        broker = folder.start("clickloop", "broker", "--port", port := free_port())
        until(lambda broker=broker: "is ready" in broker.log.read_text())
        assert {"impressions", "clicks", "clickloop-examples"} < set(
            folder.kafka.partition_counts()
        )
        assert "already running" in folder.run("broker", "--port", free_port(), code=1).stderr
        folder.run("feed", folder.write("log.jsonl", [page("1", "u", 0, "a")]))
        values = [message.value() for message in read_to_end(folder.kafka, "impressions")]
        assert sum(b"request_id" in value for value in values) == count
        broker.stop()
        assert broker.process.returncode == 0 and port_is_free(port)


def test_first_uses_side_by_side_take_turns_to_download(monkeypatch):
    build, steps = jgo.build, []

    def slow(artifacts):
        steps.append("start")
        time.sleep(0.1)
        built = build(artifacts)
        steps.append("end")
        return built

    monkeypatch.setattr(jgo, "build", slow)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: java_command(), range(2))
    assert first == second and steps == ["start", "end"] * 2


def test_a_failed_download_says_what_works_without_it(monkeypatch):
    def unreachable(_):
        raise ConnectionError("no route")

    monkeypatch.setattr(jgo, "build", unreachable)
    with pytest.raises(ClickloopError, match=r"(?s)download.*no route.*kafka\.brokers.*join LOGS"):
        java_command()
