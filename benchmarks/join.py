"""The join on one broker, exactly once: beside its peers, with a large state, and how promptly."""

import contextlib
import os
import shutil
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import harmonic_mean
from typing import Any

import msgspec
import psutil
from confluent_kafka.cimpl import NewTopic

from benchmarks import join_peers
from benchmarks.join_input import SETTINGS, send_pages
from clickloop import ClickloopError, Producer
from clickloop.bundle import unbundled
from clickloop.config import Config
from clickloop.config_file import load_config
from clickloop.kafka import Kafka
from clickloop.ports import free_port
from clickloop.reader import read_to_end
from infra.broker import local_broker
from infra.process import Child
from infra.scrape import scrape

_USERS = 100_000
_WINDOW = 60_000  # milliseconds, and so open pages
_PEERS = {"quix": join_peers.quix, "kafka_streams": join_peers.kafka_streams}


class Rig:
    """A fresh broker, and the processes that are started beside it."""

    def __init__(self, cleanup: contextlib.ExitStack, **settings: object) -> None:
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        (self.folder / "clickloop.toml").write_text(SETTINGS)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("CLICKLOOP_")}
        settings |= {"config": self.folder / "clickloop.toml", "home": self.folder}
        self.env |= {f"CLICKLOOP_{key.upper()}": str(value) for key, value in settings.items()}
        self.config: Config = load_config(self.env)
        cleanup.enter_context(local_broker(self.config, free_port()))
        self.kafka = Kafka(self.config)
        self._cleanup = cleanup
        self._children: list[Child] = []

    def start(self, name: str, command: list[str], env: dict[str, str] | None = None) -> Child:
        child = Child(name, command, self.folder / f"{len(self._children)}.log", env or self.env)
        self._cleanup.callback(child.stop, 0)
        self._children.append(child)
        return child

    def worker(self, env: dict[str, str] | None = None) -> Child:
        return self.start("worker", [sys.executable, "-m", "faust", "-A", "stream", "worker"], env)

    def metric(self, worker: Child, name: str) -> float:
        found = scrape(self.config, worker.process.pid)
        return found.total(f"join_{name}") if found else 0

    def wait(self, child: Child, done: Callable[[], object]) -> float:
        started = time.monotonic()
        while not done():
            if not child.running:
                raise child.failure()
            time.sleep(0.05)
        return round(time.monotonic() - started, 1)

    def rate(self, child: Child, group: str, warm: float) -> dict[str, int]:
        """From the first commit past a share `warm` of the pages, to the last commit."""
        kafka, process = Kafka(self.config), psutil.Process(child.process.pid)
        kafka.join_group = group
        ends = kafka.ends(kafka.places(kafka.inputs[0]))
        samples: dict[int, tuple[float, float]] = {}

        def sample() -> bool:
            left = kafka.unjoined(ends)[kafka.inputs[0]]
            if left <= (1 - warm) * sum(ends.values()):
                samples.setdefault(left, (sum(process.cpu_times()[:2]), time.monotonic()))
            time.sleep(0.05)
            return not left

        self.wait(child, sample)
        if not (pages := max(samples)):
            raise ClickloopError(f"the {child.name} was done in one commit: too few pages to time")
        cpu, wall = (
            after - before for before, after in zip(samples[pages], samples[0], strict=True)
        )
        figures = {
            "per_cpu_second": pages / cpu,
            "per_second": pages / wall,
            "peak_mb": _peak(child),
        }
        return {name: round(value) for name, value in figures.items()}


def _peak(child: Child) -> int:
    """The most memory that it has had resident, in MB."""
    status = Path(f"/proc/{child.process.pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


def run(arguments: Namespace) -> dict[str, Any]:
    result: dict[str, Any] = {"ratios": {}}
    for part in (_peers, _live, _large_state, _one_user, _delays):
        if (arguments.only or "") in part.__name__:
            with contextlib.ExitStack() as cleanup:
                for name, figures in part(cleanup, arguments.quick):
                    print(name, figures, file=sys.stderr)
                    result[name] = figures
    for peer in _PEERS.keys() & result.keys():
        ratio = result["clickloop"]["per_cpu_second"] / result[peer]["per_cpu_second"]
        result["ratios"][peer] = round(ratio, 2)
    return result


def _peers(cleanup: contextlib.ExitStack, quick: bool) -> Iterator[tuple[str, Any]]:
    commands = {name: build() for name, build in _PEERS.items()}
    rig, count = Rig(cleanup, join__window=f"{_WINDOW}ms"), 500_000 if quick else 1_500_000
    kafka, last = rig.kafka, send_pages(rig.kafka, count, _USERS)
    worker = rig.worker()
    rounds = [rig.rate(worker, kafka.join_group, warm=1 / 3)]
    worker.stop()
    peers = {}
    for name, command in commands.items():
        kafka.admin.create_topics([NewTopic(name, rig.config.kafka.partitions)])[name].result()
        options = [kafka.brokers, name, name, str(rig.folder / name), str(_WINDOW)]
        peers[name] = rig.start(name, command + options)
        yield name, rig.rate(peers[name], name, warm=1 / 3)
        rounds.append(_again(rig, f"after-{name}"))
    figures: dict[str, Any] = {"peak_mb": max(own["peak_mb"] for own in rounds)}
    for key in ("per_cpu_second", "per_second"):
        figures[key] = round(harmonic_mean([own[key] for own in rounds]))
    yield "clickloop", figures | {"rounds": [own["per_cpu_second"] for own in rounds]}

    # The pages that are still open are flushed untimed, so that the outputs can be compared.
    producer = Producer(rig.config)
    for user in range(_USERS):
        producer.produce(kafka.inputs[1], b"", key=f"u{user}", timestamp=last + 1)
    producer.flush()
    ends, digests = kafka.ends(kafka.places(*kafka.inputs)), {}
    for name, peer in peers.items():
        (group := Kafka(rig.config)).join_group = name
        rig.wait(peer, lambda group=group: not any(group.unjoined(ends).values()))
        peer.stop(0)
        digests[name] = _digest(_of_peer(m.value()) for m in read_to_end(kafka, name))
    producer.end_feed(last)
    ends, worker = kafka.ends(kafka.places(*kafka.inputs)), rig.worker()
    rig.wait(worker, lambda: not any(kafka.unjoined(ends).values()))
    worker.stop()
    pages = unbundled(m.value() for m in read_to_end(kafka, kafka.topic("examples")))
    ours = _digest((p.request_id, *p.labels, *p.clicked_ids, "", *p.unclicked_ids) for p in pages)
    if ours[0] != count or any(digest != ours for digest in digests.values()):
        raise ClickloopError(f"the outputs differ: clickloop {ours}, and {digests}")
    yield "pages_that_agree", count


def _again(rig: Rig, prefix: str) -> dict[str, int]:
    """From the start. A round is so short that a shared host's changing pace would decide it."""
    env = rig.env | {"CLICKLOOP_KAFKA__PREFIX": prefix}
    worker, admin = rig.worker(env), rig.kafka.admin
    figures = rig.rate(worker, Kafka(load_config(env)).join_group, warm=1 / 3)
    worker.stop()
    own = [topic for topic in admin.list_topics().topics if topic.startswith(prefix)]
    for deletion in admin.delete_topics(own).values():
        deletion.result()
    return figures


def _of_peer(value: Any) -> tuple[Any, ...]:
    request, labels, clicked, unclicked, _ = msgspec.msgpack.decode(value)
    return request, *labels, *(ad[0] for ad in clicked), "", *(ad[0] for ad in unclicked)


def _digest(examples: Iterator[tuple[Any, ...]]) -> tuple[int, int]:
    hashes = list(map(hash, examples))
    return len(hashes), sum(hashes)


def _live(cleanup: contextlib.ExitStack, quick: bool) -> Iterator[tuple[str, Any]]:
    """With no backlog, batches are small, and the worker commits twice a second."""
    rig, count = Rig(cleanup, join__window="10s"), 40_000 if quick else 80_000
    worker, samples = rig.worker(), []
    rig.wait(worker, lambda: rig.metric(worker, "partitions"))
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send_pages, rig.kafka, count, _USERS // 10, live=True)
        for _ in range(2):
            time.sleep(count / 2000)
            cpu = sum(psutil.Process(worker.process.pid).cpu_times()[:2])
            samples.append((rig.metric(worker, "pages_total"), cpu))
        sending.result()
    pages, cpu = (after - before for before, after in zip(*samples, strict=True))

    def stored(*topics: str) -> int:
        return sum(
            f.stat().st_size for t in topics for f in rig.folder.glob(f"kafka/data/{t}-*/*.log")
        )

    outputs = stored(rig.kafka.topic("examples"), rig.kafka.topic("auctions"))
    each = stored(*rig.kafka.inputs) / count + outputs / rig.metric(worker, "pages_total")
    yield "live", {"per_cpu_second": round(pages / cpu), "bytes_a_page_in_kafka": round(each)}


def _large_state(cleanup: contextlib.ExitStack, quick: bool) -> Iterator[tuple[str, Any]]:
    users = 500_000 if quick else 5_000_000
    rig = Rig(cleanup, join__window=f"{users // 5}ms")
    send_pages(rig.kafka, users, users)
    worker = rig.worker()
    figures: dict[str, Any] = rig.rate(worker, rig.kafka.join_group, warm=0.6)
    figures |= {"users": users, "open_pages": int(rig.metric(worker, "open_pages"))}
    for source in ("disk", "kafka"):
        worker.stop()
        if source == "kafka":
            shutil.rmtree(rig.folder / "state")
        worker = rig.worker()
        ready = rig.wait(worker, lambda worker=worker: rig.metric(worker, "partitions"))
        figures[f"seconds_to_restore_from_{source}"] = ready
        figures[f"peak_mb_restoring_from_{source}"] = _peak(worker)
    yield "large_state", figures


def _one_user(cleanup: contextlib.ExitStack, quick: bool) -> Iterator[tuple[str, Any]]:
    """In linear time, the last pages go by as fast as the earlier ones."""
    for count in (250_000,) if quick else (250_000, 1_000_000):
        with contextlib.ExitStack() as own:
            rig = Rig(own, join__window=f"{_WINDOW}ms")
            send_pages(rig.kafka, count, 1)
            yield f"one_user_{count}", rig.rate(rig.worker(), rig.kafka.join_group, warm=1 / 3)


def _delays(cleanup: contextlib.ExitStack, quick: bool) -> Iterator[tuple[str, Any]]:
    """At default settings, and with next to no traffic, which is the slowest case."""
    rig = Rig(cleanup)
    first, second, producer = rig.worker(), rig.worker(), Producer(rig.config)
    rig.wait(first, lambda: rig.metric(first, "partitions") and rig.metric(second, "partitions"))
    first.process.kill()
    partitions = rig.config.kafka.partitions
    yield (
        "seconds_to_take_over",
        rig.wait(second, lambda: rig.metric(second, "partitions") == partitions),
    )
    delays = []
    for n in range(1 if quick else 4):
        ids = {"request_id": n, "user_id": n}
        producer.impression(ids | {"ads": [{"ad_id": "a"}]})
        time.sleep(3 * n + 0.01)
        producer.click(ids | {"ad_id": "a"})
        delays.append(rig.wait(second, lambda n=n: rig.metric(second, "clicks_total") > n))
    yield "most_seconds_from_click_to_history", max(delays)
