"""One worker on real Kafka, killed at each step of a commit and robbed of its local state."""

import random
import resource
import shutil
import subprocess

from tests.support.scenario import Scenario
from tests.support.site import PROGRAMS, QUICK_REBALANCE, until

FAULTY = "tests.support.faulty_worker"
STEPS = (
    "checkpoint",
    "produce",
    "flush",
    "send_offsets_to_transaction",
    "commit_transaction",
    "write",
)


def test_kill_9_at_every_step_of_a_commit(site):
    site.set(**QUICK_REBALANCE)
    scenario = Scenario(site, parts=len(STEPS) + 1)
    for step in STEPS:
        scenario.strike(worker := site.worker(FAULTY, FAULT=f"{step}:SIGKILL"))
        assert worker.process.returncode == -9
    site.worker()
    scenario.check()


def test_an_exception_in_the_agent_ends_the_worker_and_loses_nothing(site):
    scenario = Scenario(site, parts=4)
    worker = site.worker(FAULTY, FAULT="add:raise")
    scenario.send()  # if this takes two commits, the fault may come within it
    until(lambda: not worker.running or site.metric(worker, "join_pages_total"))
    scenario.strike(worker)
    assert worker.process.returncode == 1
    assert "a fault made by the test" in worker.log.read_text()
    site.worker()
    scenario.check()


def damage(folder, pattern):
    draw = random.Random(0)
    paths = [path for path in folder.rglob(pattern) if path.stat().st_size > 100]
    assert paths
    for path in paths:
        data = bytearray(path.read_bytes())
        data[60:90] = draw.randbytes(30)
        path.write_bytes(data)


def test_local_state_that_is_stale_damaged_or_gone(site):
    scenario = Scenario(site, parts=8)
    state, old = site.config.home / "state", site.path / "old"
    mishaps = [
        lambda: shutil.copytree(state, old),
        lambda: damage(state, "*.sst"),
        lambda: damage(state, "*.blob"),
        lambda: damage(state, "MANIFEST*"),
        lambda: (shutil.rmtree(state), shutil.copytree(old, state)),
        lambda: shutil.rmtree(state),
    ]
    for mishap in mishaps:
        worker = site.worker()
        scenario.step()
        worker.stop()
        assert worker.process.returncode == 0
        mishap()
    site.worker()
    scenario.check()


def test_local_state_from_other_topics_is_not_used(site):
    for seed in (1, 2):
        site.set(kafka__prefix=f"{site.config.kafka.prefix}x")
        site.set(kafka__impressions=f"{site.config.kafka.prefix}-pages")
        site.set(kafka__clicks=f"{site.config.kafka.prefix}-clicks")
        scenario, worker = Scenario(site, parts=2, seed=seed), site.worker()
        scenario.step()
        scenario.check()
        worker.stop()


def test_a_disk_that_takes_no_more_stops_the_worker_with_the_cause(site):
    scenario = Scenario(site, parts=3)
    with subprocess.Popen(
        [PROGRAMS / "faust", "-A", "stream", "worker"],
        cwd=site.path,
        env=site.env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as full:
        try:
            scenario.step()
            resource.prlimit(full.pid, resource.RLIMIT_FSIZE, (0, 0))  # every write now fails
            scenario.step()
            site.worker()  # the rebalance makes it save and reopen its stores
            until(lambda: full.poll() is not None)
        finally:
            full.kill()
        assert "cannot keep local state in" in full.stderr.read()
    scenario.check()
