"""The closed loop for half an hour, with each service and the broker killed at random.

`make soak` runs it. SOAK_SECONDS and SOAK_SEED change its length and its luck.
"""

import contextlib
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

from clickloop.producer import Producer
from clickloop.reader import read_to_end
from clickloop.records import Page, Reject, Tick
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


def megabytes(folder):
    total = 0
    for path in folder.rglob("*"):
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
    with Cluster(folder.path, 1) as cluster:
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
            if time.monotonic() > due:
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
        figures = check(folder)
    peaks = {
        name: [round(max(part)) for part in np.array_split(own, 5)] for name, own in usage.items()
    }
    stages = Scoreboard.read(folder.config.home).stages()
    print(json.dumps({"kills": kills, **figures, "rpm": stages, "peak in each fifth": peaks}))
    for name, (*earlier, last) in peaks.items():
        assert seconds < 900 or last <= 1.2 * max(earlier) + 10, name


def check(site):
    kafka, registry = site.kafka, Registry(site.config)

    def values(topic):
        return (message.value() for message in read_to_end(kafka, topic))

    sent = [
        Counter(
            (event["request_id"], event.get("ad_id"))
            for event in map(msgpack.unpackb, (v for v in values(t) if not v.startswith(b"click")))
        )
        for t in kafka.inputs
    ]
    rejects = [msgspec.msgpack.decode(v, type=Reject) for v in values(kafka.topic("rejects"))]
    rejected = {
        (e["request_id"], e.get("ad_id")) for e in (msgpack.unpackb(r.data) for r in rejects)
    }
    joined, clicked, examples = Counter(), set(), 0
    for page in map(msgspec.msgpack.Decoder(Page | Tick).decode, values(kafka.topic("examples"))):
        if isinstance(page, Page):
            joined[page.request_id, None] += 1
            examples += len(page.labels) * page.labelled
            clicked |= {
                (page.request_id, ad)
                for ad, hit in zip(page.ad_ids, page.labels, strict=True)
                if hit
            }
    assert joined == sent[0] and set(joined.values()) == {1}
    assert clicked | rejected == sent[1].keys()
    # A killed server loses the pages that it held, and so their clicks find none.
    assert not any((request_id, None) in joined for request_id, _ in rejected - clicked)

    manifests = registry.manifests()
    assert manifests[-1].examples == examples
    assert manifests[-1].position.pages == len(joined)
    names = sorted(name for manifest in manifests for name in manifest.names())
    verdicts = [v for manifest in manifests for v in registry.verdicts(manifest.version)]
    assert sorted(verdict.model for verdict in verdicts) == names
    assert sorted(json.loads(value)["model"] for value in values(kafka.topic("verdicts"))) == names
    return {
        "pages": len(joined),
        "examples": examples,
        "clicks with no page": len(rejected),
        "versions": len(manifests),
        "verdicts": Counter(verdict.verdict for verdict in verdicts),
    }
