"""The closed loop for half an hour, with each service and the broker killed at random.

`make soak` runs it. SOAK_SECONDS and SOAK_SEED change its length and its luck.
"""

import contextlib
import itertools
import json
import os
import random
import signal
import time
from collections import Counter, defaultdict

import msgpack
import msgspec
import numpy as np
import psutil

from clickloop.bundle import unbundled
from clickloop.producer import Producer
from clickloop.reader import read_to_end
from clickloop.records import Reject
from simulator.synthetic.market import SETTINGS
from simulator.synthetic.scoreboard import Scoreboard
from tests.support.cluster import Cluster
from tests.support.site import until
from trainer.registry import Registry

SERVICES = {
    "worker": ("faust", "-A", "stream", "worker", "-l", "warn"),
    "trainer": ("clickloop", "train"),
    "replay": ("clickloop", "replay"),
    "server": ("clickloop", "serve"),
}
RATE = 200  # requests a second


def megabytes(folder, pattern="*"):
    total = 0
    for path in folder.rglob(pattern):
        with contextlib.suppress(OSError):
            total += path.stat().st_size
    return total / 2**20


def test_nothing_is_lost_or_repeated_and_nothing_piles_up(folder):
    seconds, seed = (
        int(os.environ.get(k, v)) for k, v in (("SOAK_SECONDS", 1800), ("SOAK_SEED", 0))
    )
    draw, kills, usage = random.Random(seed), Counter(), defaultdict(list)
    folder.write("clickloop.toml", SETTINGS)
    folder.set(join__window="20s", join__grace="1s", serve__canary=0.2, auction__reserve=0.02)
    folder.set(train__publish_interval="20s", replay__requests=3000, replay__canary_requests=600)
    folder.set(
        model__rows=2**16, model__codewords=2**16, model__layers="64,32", model__attention=32
    )
    folder.set(kafka__retention="4m")
    ledger = Ledger(folder)
    with Cluster(folder.path, 1, **{"log.retention.check.interval.ms": 10_000}) as cluster:
        folder.set(kafka__brokers=cluster.address)
        running = {name: folder.start(*command) for name, command in SERVICES.items()}
        users = folder.start(
            "clickloop",
            "market",
            "--live",
            f"--rate={RATE}",
            f"--seconds={seconds}",
            "--requests=9999999",
        )
        due = time.monotonic() + 40
        while users.running:
            for name, child in running.items():
                if not child.running:  # only a start that found no broker may end by itself
                    assert "Kafka" in child.last_lines(1)[0], child.failure()
                    running[name] = folder.start(*SERVICES[name])
                with contextlib.suppress(psutil.Error):
                    process = psutil.Process(child.process.pid)
                    usage[f"{name} MB"].append(process.memory_info().rss / 2**20)
                    usage[f"{name} files"].append(process.num_fds())
            usage["registry MB"].append(megabytes(folder.config.home / "registry"))
            usage["state MB"].append(megabytes(folder.config.home / "state"))
            usage["Kafka MB"].append(megabytes(folder.path / "node-0/data", "*.log"))
            if time.monotonic() > due:
                ledger.read()
                kills[victim := draw.choice([*SERVICES, "broker"])] += 1
                if victim == "broker":
                    cluster.kill(0)
                    cluster.start(0)
                else:
                    running[victim].process.kill()
                    running[victim].process.wait()
                    running[victim] = folder.start(*SERVICES[victim])
                due = time.monotonic() + draw.uniform(10, 50)
            time.sleep(2)
        assert users.process.returncode == 0
        for name, child in running.items():  # a signal must find its handler in place
            until(
                lambda child=child, name=name: (
                    "metrics at" in child.log.read_text() or name == "worker"
                ),
                90,
            )
        running["server"].stop()
        Producer(folder.config).end_feed(time.time_ns() // 10**6)
        folder.caught_up(120)
        time.sleep(5)
        for name in ("trainer", "replay"):
            running[name].process.send_signal(signal.SIGUSR1)
            assert running[name].process.wait(180) == 0
        figures = ledger.check()
    peaks = {
        name: [round(max(part)) for part in np.array_split(own, 5)] for name, own in usage.items()
    }
    stages = Scoreboard.read(folder.config.home).stages()
    print(json.dumps({"kills": kills, **figures, "rpm": stages, "peak in each fifth": peaks}))
    for name, (*earlier, last) in peaks.items():
        assert seconds < 900 or last <= 1.2 * max(earlier) + 10, name


class Ledger:
    """Reads the topics as the run goes, since Kafka soon deletes their records."""

    def __init__(self, site):
        self.site, self.offsets = site, defaultdict(lambda: {0: 0, 1: 0})
        self.sent = Counter(), Counter()
        self.joined, self.clicked, self.rejected, self.examples = Counter(), set(), set(), 0

    def new(self, kafka, topic, committed):
        offsets = self.offsets[topic]
        for message in read_to_end(kafka, topic, dict(offsets), committed):
            offsets[message.partition()] = message.offset() + 1
            yield message.value()

    def read(self, committed=True):
        def key(data):
            event = msgpack.unpackb(data)
            return event["request_id"], event.get("ad_id")

        kafka = self.site.kafka
        for sent, topic in zip(self.sent, kafka.inputs, strict=True):
            sent.update(key(v) for v in self.new(kafka, topic, committed) if v[:5] != b"click")
        for value in self.new(kafka, kafka.topic("rejects"), committed):
            self.rejected.add(key(msgspec.msgpack.decode(value, type=Reject).data))
        for page in unbundled(self.new(kafka, kafka.topic("examples"), committed)):
            self.joined[page.request_id, None] += 1
            self.examples += len(page.labels) * page.labelled
            hits = itertools.compress(page.ad_ids, page.labels)
            self.clicked.update((page.request_id, ad) for ad in hits)

    def check(self):
        self.read(committed=False)
        kafka, config, (pages, clicks) = self.site.kafka, self.site.config, self.sent
        registry, joined, examples = Registry(config), self.joined, self.examples
        answered = Scoreboard.read(config.home).rounds[-1].requests
        assert joined.keys() == pages.keys() and set(joined.values()) == {1}
        assert answered <= len(joined)  # a server may be killed between logging and answering
        assert self.clicked == clicks.keys()

        manifests = registry.manifests()
        assert manifests[-1].examples == examples
        assert manifests[-1].position.pages == len(joined)
        names = sorted(name for manifest in manifests for name in manifest.names())
        verdicts = [v for manifest in manifests for v in registry.verdicts(manifest.version)]
        assert sorted(verdict.model for verdict in verdicts) == names
        announced = (message.value() for message in read_to_end(kafka, kafka.topic("verdicts")))
        assert sorted(json.loads(value)["model"] for value in announced) == names
        return {
            "pages": len(joined),
            "examples": examples,
            "answered": answered,
            "sent twice": sum(sent.total() - len(sent) for sent in self.sent),
            "repeats rejected as late": len(self.rejected),
            "versions": len(manifests),
            "verdicts": Counter(verdict.verdict for verdict in verdicts),
        }
