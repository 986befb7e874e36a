"""Several workers on one machine, coming, going, dying and freezing."""

import signal

import psutil
import pytest

from tests.support.scenario import Scenario
from tests.support.site import QUICK_REBALANCE, until
from tests.support.traffic import random_events
from tests.worker.test_crashes import FAULTY


def working(site, *workers):
    until(lambda: all(site.metric(worker, "join_partitions") for worker in workers))


def test_workers_join_and_leave_under_load(site):
    site.set(kafka__partitions=4)
    scenario = Scenario(site, parts=60, pages_each=50)

    def under_load(*workers):
        until(lambda: scenario.send() or all(site.metric(w, "join_partitions") for w in workers))

    first = site.worker()
    scenario.step()
    under_load(first, second := site.worker())
    scenario.send()
    first.stop()
    under_load(second, site.worker())
    scenario.check()


def test_one_two_and_four_workers_share_the_load_evenly_and_give_the_same_examples(
    site, monkeypatch
):
    site.set(kafka__partitions=4, **QUICK_REBALANCE)
    monkeypatch.setattr(  # a user stays in one partition, so even load takes many users
        "tests.support.scenario.random_events",
        lambda *given, users: random_events(*given, users=2000),
    )
    scenario = Scenario(site, parts=3, pages_each=1500)
    workers = [site.worker() for _ in range(4)]

    def each(name):
        return [site.metric(worker, name) for worker in workers]

    for count in (4, 2, 1):
        while len(workers) > count:
            workers.pop().stop()
        until(lambda count=count: each("join_partitions") == [4 / count] * count)
        before = each("join_records_total")
        scenario.step()
        loads = [now - then for now, then in zip(each("join_records_total"), before, strict=True)]
        assert sum(loads) > 1500
        assert loads == pytest.approx([sum(loads) / count] * count, rel=0.2)
    scenario.check()


def test_a_dead_workers_open_transaction_is_aborted_by_the_one_that_takes_over(site):
    site.set(**QUICK_REBALANCE)
    scenario = Scenario(site, parts=3)
    doomed, heir = site.worker(FAULTY, FAULT="flush:SIGKILL"), site.worker()
    working(site, doomed, heir)
    scenario.strike(doomed)
    scenario.check()
    assert "aborting the transaction" in heir.log.read_text()


@pytest.mark.parametrize("step", ["add", "produce", "checkpoint", "send_offsets_to_transaction"])
def test_a_worker_frozen_past_its_timeout_does_no_harm_when_it_wakes(site, step):
    site.set(**QUICK_REBALANCE)
    scenario = Scenario(site, parts=8)
    sleeper, other = site.worker(FAULTY, FAULT=f"{step}:SIGSTOP"), site.worker()
    working(site, sleeper, other)
    while psutil.Process(sleeper.process.pid).status() != psutil.STATUS_STOPPED:
        scenario.step()
    scenario.step()
    sleeper.process.send_signal(signal.SIGCONT)
    scenario.send()
    until(lambda: sleeper.log.read_text().count("restored in") > 1 and working(site, other) is None)
    scenario.step()
    scenario.check()
    assert sleeper.running
