"""Several replay consumers on one registry and real Kafka."""

import contextlib
import json
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import msgspec
import pytest
import torch

from clickloop.events import CLICKS, PAGES
from clickloop.reader import read_to_end
from simulator.scorer import ModelScorer
from simulator.synthetic.events import INTERVAL, MarketEvents
from simulator.synthetic.market import Market
from simulator.trials import board as shares
from simulator.trials.consumer import ReplayConsumer
from simulator.trials.standby import Helper, turn_to_decide
from simulator.trials.trial import Trial, dismiss
from tests.support.site import Site, until
from tests.support.traffic import T0
from trainer.lock import sole
from trainer.registry import Registry

LEARNED, UNLIMITED, ALL = 600, 600, 1200  # pages; of those not learned, the later have budgets
PARTITIONS = 4


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As `clickloop replay` has by default."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def judging(tmp_path_factory, brokers):
    """A site whose champion is dstn/1, and whose second version waits for its verdicts."""
    with Site(tmp_path_factory.mktemp("shares"), brokers) as site:
        site.set(kafka__partitions=PARTITIONS, join__window="30s")
        registry = site.for_market()
        site.set(train__publish_examples=1500, replay__requests=ALL)
        sent = list(MarketEvents(Market(0), site.config.auction, T0).stream(LEARNED + ALL))
        events = [(own.kind, own.event) for own in sent]
        for kind, event in events:
            if kind == PAGES and event["time"] >= T0 + (LEARNED + UNLIMITED) * INTERVAL:
                for ad in event["ads"] + event["candidates"]:
                    ad["budget"] = 3.0
        site.send(events, end=sent[-1].time)
        worker = site.worker()
        early = [(k, event) for k, event in events if event["time"] < T0 + LEARNED * INTERVAL]
        pages, clicks = (
            site.write(f"{kind}.jsonl", [event for k, event in early if k == kind])
            for kind in (PAGES, CLICKS)
        )
        site.run("train", pages, "--clicks", clicks)
        site.pages()
        worker.stop()
        assert registry.versions() == [1, 2]
        registry.record(1, dismiss(registry.manifest(1), None, "withheld", "it is the first"))
        registry.order("dstn/1", pinned=False)
        shutil.copytree(registry.folder.local, site.path / "unjudged")
        yield site


def afresh(site, requests=ALL):
    site.set(replay__requests=requests)
    registry = Registry(site.config)
    shutil.rmtree(registry.folder.local)
    shutil.copytree(site.path / "unjudged", registry.folder.local)
    return registry


def decide(site):
    signals = SimpleNamespace(stop=False, drain=True)
    ReplayConsumer(site.config, Registry(site.config), signals).run()


def outcome(registry):
    """The verdicts' words, and every figure in them."""

    def figures(value):
        inner = value.values() if isinstance(value, dict) else None
        return [value] if inner is None else [n for own in inner for n in figures(own)]

    verdicts = registry.verdicts(2)
    words = [(v.model, v.against, v.verdict) for v in verdicts], registry.pointer().champion
    return words, [n for v in verdicts for n in figures(msgspec.to_builtins(v.evidence))]


def check(registry, alone):
    words, figures = outcome(registry)
    assert words == alone[0]
    assert figures == pytest.approx(alone[1], rel=1e-4, abs=1e-6)
    assert not claims(registry) and not shares.Board(registry.folder).call()


def claims(registry):
    return list(registry.folder.local.glob("shares/trials/*/claims/*"))


@pytest.fixture(scope="module")
def alone(judging):
    """What one consumer makes of trials without budgets and with them."""
    outcomes = {}
    for requests in (UNLIMITED, ALL):
        registry = afresh(judging, requests)
        decide(judging)
        assert not (registry.folder.local / "shares").exists()
        outcomes[requests] = outcome(registry)
        ads = registry.verdicts(2)[0].evidence.baseline["iy"]
        assert ads > 3.9 if requests == UNLIMITED else ads < 3.8  # so the budgets do run out
    return outcomes


def before_the_decider_rebuilds(monkeypatch, step):
    """These trials are so small that it would be done before any helper was ready."""
    logbook = Trial.logbook
    monkeypatch.setattr(Trial, "logbook", lambda *given: (step(), logbook(*given))[1])


@contextlib.contextmanager
def helping(site, count):
    helpers = [Helper(site.config) for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        running = [pool.submit(helper.run) for helper in helpers]
        try:
            until((site.config.home / "registry/shares/volunteer.json").exists)
            yield
        finally:
            for helper in helpers:
                helper.stop.set()
        for future in running:
            future.result()


@pytest.mark.parametrize(("helpers", "requests"), [(1, UNLIMITED), (2, ALL)])
def test_several_consumers_share_the_scoring_and_give_the_verdicts_of_one(
    judging, alone, monkeypatch, helpers, requests
):
    registry, scored = afresh(judging, requests), Counter()
    logits, scorer, ready = ModelScorer.logits, Trial.partition_scorer, threading.Barrier(helpers)

    def counting(self, requests, chosen, above):
        scored[threading.current_thread()] += len(chosen)
        return logits(self, requests, chosen, above)

    def together(*given):
        if threading.current_thread() is not threading.main_thread():
            ready.wait(30)
        return scorer(*given)

    monkeypatch.setattr(ModelScorer, "logits", counting)
    monkeypatch.setattr(Trial, "partition_scorer", together)
    before_the_decider_rebuilds(
        monkeypatch, lambda: until(lambda: len(claims(registry)) == PARTITIONS)
    )
    with helping(judging, helpers):
        decide(judging)
    check(registry, alone[requests])
    assert len(scored) == 1 + helpers
    share = scored[threading.main_thread()] / scored.total()
    assert share < (1 / PARTITIONS if requests == UNLIMITED else 1 / 2)


def test_damaged_scores_are_worked_out_again(judging, alone, monkeypatch, caplog):
    registry = afresh(judging)
    board = shares.Board(registry.folder)

    def deliver_rubbish():
        call = board.call()
        partition = next(p for p in range(PARTITIONS) if board.claim(call, p))
        registry.folder.write(f"shares/trials/{call.id}/scores/{partition}", b"\x82\xa6form")

    board.volunteer()
    before_the_decider_rebuilds(monkeypatch, deliver_rubbish)
    decide(judging)
    check(registry, alone[ALL])
    assert "is damaged" in caplog.text


def test_a_helper_looks_healthy_and_its_death_changes_nothing(judging, alone, monkeypatch, caplog):
    registry = afresh(judging)

    def kill_it_at_work():
        deadline = time.monotonic() + 45
        while len(claims(registry)) < 2 and time.monotonic() < deadline:
            time.sleep(0.002)
        helper.process.kill()

    monkeypatch.setattr(shares, "_SLACK", 0)
    before_the_decider_rebuilds(monkeypatch, kill_it_at_work)
    with sole(registry.folder, "replay"):
        helper = judging.start("clickloop", "replay")
        until(lambda: judging.metric(helper, "replay_champion_published_timestamp_seconds"))
        assert judging.metric(helper, "replay_champion_version", model="dstn") == 1
        assert not judging.metric(helper, "replay_deciding")
        until((registry.folder.local / "shares/volunteer.json").exists)
        decide(judging)
    check(registry, alone[ALL])
    assert "no helper delivered" in caplog.text


def test_a_helper_takes_over_from_a_decider_killed_in_a_shared_trial(judging, alone):
    registry = afresh(judging)
    board = shares.Board(registry.folder)

    def stand_by():
        with turn_to_decide(judging.config, SimpleNamespace(stop=False, drain=True)) as deciding:
            assert deciding and not registry.verdicts(2)
            decide(judging)

    board.volunteer()
    decider = judging.start("clickloop", "replay")
    until(board.call)
    decider.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        standby = pool.submit(stand_by)
        try:
            until(lambda: board.delivered(board.call()))
        finally:
            decider.process.kill()
        standby.result()
    check(registry, alone[ALL])
    announced = read_to_end(judging.kafka, judging.kafka.topic("verdicts"))
    names = sorted(json.loads(message.value())["model"] for message in announced)
    assert names == ["dstn/1", "dstn/2", "memonet/1", "memonet/2"]
