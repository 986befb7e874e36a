"""Several ranks on Gloo: as threads, which start at once, and as processes under torchrun."""

import contextlib
import csv
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
import torch.distributed as dist

from benchmarks.world import World
from clickloop.bundle import Bundle, Pack, compress
from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka
from clickloop.reader import read_to_end
from clickloop.records import Tick, encode
from tests.support.site import PROGRAMS, until
from tests.training.test_training import configured, relabelled, train
from trainer.distributed.group import Group
from trainer.kernels import kernels, plain, touched
from trainer.learner import Learner
from trainer.manifest import COUNTERS, SAMPLE
from trainer.orders import Rewind
from trainer.registry import Registry
from trainer.sample import Sample
from trainer.sources import train_on_pages, train_on_topic
from trainer.training import Training

RUNNING = SimpleNamespace(stop=False, drain=False)
DRAIN = SimpleNamespace(stop=False, drain=True)

# torchrun's store listens on every interface, unless its process already has one at that port.
TORCHRUN = """
import socket, sys
from torch.distributed import TCPStore, run
listener = socket.create_server(("127.0.0.1", 0))
host, port = listener.getsockname()
store = TCPStore(host, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())
run.main([f"--master-addr={host}", f"--master-port={port}", *sys.argv[1:]])
"""


@pytest.fixture(scope="module")
def pages():
    return [auction.page for auction in World.make(0, 3000).auctions]


@pytest.fixture(autouse=True)
def threads_as_ranks(monkeypatch):
    """Threads share PyTorch's random numbers, so they must build their models in turn."""
    build, lock = Learner.__init__, threading.Lock()

    def in_turn(*arguments):
        with lock:
            build(*arguments)

    monkeypatch.setattr(Learner, "__init__", in_turn)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def on_ranks(size, work):
    store = dist.HashStore()

    def run(rank):
        return work(Group(dist.ProcessGroupGloo(store, rank, size, timedelta(seconds=30))))

    with ThreadPoolExecutor(size) as threads:
        return list(threads.map(run, range(size)))


def train_together(config, pages, size, readers=None, on_scores=None):
    """Only the first `readers` ranks have any pages."""

    def work(ranks):
        training = Training(config, Registry(config), ranks)
        training.on_scores = on_scores and (on_scores if ranks.first else lambda *_: None)
        own = [page for page in pages if page.time % (readers or size) == ranks.rank]
        train_on_pages(training, own, RUNNING)
        return training

    trainings = on_ranks(size, work)
    assert_identical(trainings)
    return trainings[0]


def assert_identical(trainings):
    first, *others = trainings
    for other in others:
        assert (other.position, other.click_rate) == (first.position, first.click_rate)
        for name, learner in first.lineup.learners.items():
            theirs = other.lineup.learners[name].tensors()
            assert all(torch.equal(own, theirs[key]) for key, own in learner.tensors().items())


def tally(pages):
    labels = b"".join(page.labels for page in pages)
    return len(labels), labels.count(1)


def learned(manifests):
    """The examples and clicks of one line of versions."""
    parts = [next(iter(manifest.accuracy.values())) for manifest in manifests]
    assert manifests[-1].examples == sum(part.examples for part in parts)
    return manifests[-1].examples, sum(part.clicks for part in parts)


def test_two_ranks_make_the_versions_of_one(tmp_path, pages):
    configs = [configured(tmp_path / n, publish_examples=6000) for n in "ab"]
    configs = [replace(c, train=replace(c.train, models=("dstn", "memonet"))) for c in configs]
    train(configs[0], pages)
    train_together(configs[1], pages, 2)
    alone, together = map(Registry, configs)
    assert together.versions() == [1, 2]
    for one, two in zip(alone.manifests(), together.manifests(), strict=True):
        assert (two.position, two.click_rate) == (one.position, one.click_rate)
        assert two.checksums[COUNTERS] == one.checksums[COUNTERS]
        samples = [
            msgspec.msgpack.decode(registry.file(manifest, SAMPLE), type=Sample).pages
            for registry, manifest in ((alone, one), (together, two))
        ]
        assert sorted(map(encode, samples[0])) == sorted(map(encode, samples[1]))
        for name, accuracy in one.accuracy.items():
            assert two.accuracy[name].auc == pytest.approx(accuracy.auc, abs=0.01)
            assert two.accuracy[name].log_loss == pytest.approx(accuracy.log_loss, rel=0.01)


@pytest.mark.parametrize("negatives", [1.0, 0.3])
def test_with_no_layers_to_magnify_rounding_every_score_is_the_same(tmp_path, pages, negatives):
    """The third rank has no page."""
    configs = [configured(tmp_path / n, negatives=negatives) for n in "ab"]
    configs = [replace(c, train=replace(c.train, models=("lr",))) for c in configs]
    one, three = [], []
    train(configs[0], pages[:1000], lambda _, logits: one.extend(logits[0]))
    train_together(configs[1], pages[:1000], 3, 2, lambda _, logits: three.extend(logits[0]))
    assert len(one) == tally(pages[:1000])[0]
    np.testing.assert_allclose(three, one, atol=1e-3)


def test_the_number_of_ranks_can_change_and_key_fields_are_chosen_on_all_pages(tmp_path, pages):
    models = {"memonet": {"key_fields": 2, "key_ranking": "fnr"}}
    alone = train(configured(tmp_path / "a", models, publish_examples=2000), pages[:600]).newest
    config = configured(tmp_path / "b", models, publish_examples=2000)
    train_together(config, pages[:600], 2)
    train(config, pages[:1000])
    last = train_together(config, pages[:1500], 3).newest
    assert learned(Registry(config).manifests()) == tally(pages[:1500])
    assert last.blueprints == alone.blueprints and last.blueprints["memonet"].key_fields


def test_broken_labels_stop_all_ranks_where_they_stop_one(tmp_path, pages):
    broken = pages[:1500] + relabelled(pages[1500:], bytes)
    alone = train(configured(tmp_path / "a"), broken)
    together = train_together(configured(tmp_path / "b"), broken, 2)
    assert (together.examples, together.dropped) == (alone.examples, alone.dropped)
    assert together.click_rate.alarm == "collapse"


def test_ranks_that_differ_in_settings_or_logs_are_refused(tmp_path):
    def start(ranks):
        config = configured(tmp_path, batch=256 + ranks.rank)
        with pytest.raises(ClickloopError, match=r"ranks 0 and 1 differ in settings in \[train\]"):
            Training(config, Registry(config), ranks)
        with pytest.raises(ClickloopError, match="ranks 0 and 1 differ in logs"):
            Training(configured(tmp_path), Registry(config), ranks).read_from(str(ranks.rank))

    on_ranks(2, start)


def test_only_touched_rows_are_taken_each_once():
    ids, grad = torch.tensor([5, 70, 5, 9]), torch.arange(12.0).view(4, 3)
    for take in (plain.take, touched.take):
        kernels("cpu").scatter(data := torch.zeros(64, 16), 3, ids, torch.arange(4), grad)
        rows, taken = take(data, 3, ids)
        assert rows.tolist() == [5, 6, 9] and not data.any()
        assert taken.tolist() == [[6, 8, 10], [3, 4, 5], [9, 10, 11]]


def send(site, pages, start=0):
    """As the join would, to three partitions: a fifth of the pages, none, and the rest."""
    site.set(kafka__partitions=3, train__models="memonet", train__publish_examples=2000)
    kafka, sequences = site.kafka, [0, 0, 0]
    kafka.ensure_topics()
    producer, topic = kafka.producer(), kafka.topic("examples")
    runs = [[], [], []]
    for number, page in enumerate(pages):
        sequences[partition := 2 if number % 5 else 0] += 1
        if number >= start:
            runs[partition].append(msgspec.structs.replace(page, sequence=sequences[partition]))
    for partition, run in enumerate(runs):
        for own in (run[first : first + 37] for first in range(0, len(run), 37)):
            bundle = Bundle(own[0].sequence, [p.labels for p in own], [], Pack(compress(own)))
            producer.produce(topic, encode(bundle), partition=partition)
    for partition in range(3):
        producer.produce(topic, encode(Tick(pages[-1].time, "idle")), partition=partition)
    assert producer.flush(60) == 0


@contextlib.contextmanager
def torchrun(site, *arguments, restarts=0):
    launch = ["-c", TORCHRUN, "--local-addr=127.0.0.1", "--nproc-per-node=2", "--no-python"]
    command = [f"--max-restarts={restarts}", PROGRAMS / "clickloop"]
    site.env["GLOO_SOCKET_IFNAME"] = "lo"
    launcher = site.start("python", *launch, *command, "train", *arguments)
    try:
        yield launcher
    finally:
        launcher.stop(patience=40)  # killed outright, it would leave its ranks running


def kill_rank(launcher, rank):
    pid = launcher.process.pid
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        if f"RANK={rank}" in Path(f"/proc/{child}/environ").read_text().split("\0"):
            return os.kill(int(child), signal.SIGKILL)
    raise AssertionError(f"rank {rank} is not running")


def test_from_kafka_a_killed_rank_and_then_more_ranks_than_partitions(site, pages):
    """Of two ranks, the second has only the empty partition."""
    registry = site.for_market()
    send(site, pages[:2000])
    with torchrun(site) as launcher:
        until(registry.versions)
        kill_rank(launcher, 0)
        assert launcher.process.wait(45) == 1
    assert "rank 1 lost touch" in launcher.log.read_text()
    send(site, pages, 2000)
    config = site.config

    def drain(ranks):
        training = Training(config, registry, ranks)
        signals = DRAIN if ranks.rank == 3 else RUNNING
        assert not train_on_topic(training, Kafka(config), registry, signals)
        return training

    assert_identical(on_ranks(4, drain))
    assert learned(registry.manifests()) == tally(pages)
    announced = read_to_end(site.kafka, site.kafka.topic("models"))
    assert [json.loads(message.value())["version"] for message in announced] == registry.versions()


def test_a_rollback_rewinds_every_rank_and_one_signal_stops_them(site, pages, monkeypatch):
    monkeypatch.setattr("trainer.sources._CHECK_ORDERS", 0)
    registry = site.for_market()
    send(site, pages[:1500])
    config, span = site.config, (pages[700].time, pages[900].time)
    signals = SimpleNamespace(stop=False, drain=False)

    def work(ranks):
        def order_once(*_):
            training.publisher.wait()
            if ranks.first and len(registry.versions()) > 1 and not registry.orders().rewinds:
                registry.order(None, False, Rewind(1, span))

        training = Training(config, registry, ranks)
        training.on_scores = order_once
        assert train_on_topic(training, Kafka(config), registry, RUNNING)
        training = Training(config, registry, ranks)
        training.on_scores = lambda own, _: setattr(signals, "stop", own[-1].time > span[1])
        assert not train_on_topic(
            training, Kafka(config), registry, signals if ranks.rank else RUNNING
        )
        return training

    trainings = on_ranks(2, work)
    assert_identical(trainings)
    line = [m for m in registry.manifests() if not registry.orders().abandons(m)]
    read = trainings[0].position.pages
    assert read > 900 and learned(line) == tally(pages[:700] + pages[900:read])


def test_from_files_torchrun_restarts_after_a_kill_and_reports_once(folder, market_logs):
    registry = folder.for_market()
    folder.set(train__models="memonet")
    strays = [{"request_id": "x", "user_id": n, "ad_id": "a", "time": 10**12} for n in range(8)]
    logs = [*market_logs, "--clicks", folder.write("strays.jsonl", strays)]
    with torchrun(folder, *logs, "--json", "--predictions", "scores.csv", restarts=1) as launcher:
        until(registry.versions)
        kill_rank(launcher, 1)
        assert launcher.process.wait(90) == 0
    log = launcher.log.read_text()
    assert log.count("resuming from version") == log.count("joined 8,000 pages, 32,000") == 1
    (summary,) = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert summary["rejects"] == 8 and summary["accuracy"]["memonet"]["auc"] > 0.7
    clicks = [json.loads(line) for line in market_logs[2].read_text().splitlines()]
    clicked = {(click["request_id"], click["ad_id"]) for click in clicks}
    assert learned(registry.manifests()) == (32_000, len(clicked))
    with (folder.path / "scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len({(row["request_id"], row["ad_id"]) for row in rows}) == summary["examples"]
    assert sum(int(row["clicked"]) for row in rows) == summary["clicks"]
