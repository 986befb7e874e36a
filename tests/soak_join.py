"""`make soak`: a long random mix of faults, set by SOAK_SECONDS and SOAK_SEED."""

import os
import random
import shutil
import signal
import time

from tests.support.cluster import Cluster
from tests.support.scenario import Scenario
from tests.support.site import QUICK_REBALANCE, Site
from tests.worker.test_crashes import FAULTY, STEPS

SECONDS = int(os.environ.get("SOAK_SECONDS", 600))
SEED = int(os.environ.get("SOAK_SEED", time.time()))


def test_the_join_under_a_random_mix_of_faults(tmp_path):
    draw = random.Random(SEED)
    print(f"\nSOAK_SEED={SEED}")
    with Cluster(tmp_path, 3) as cluster, Site(tmp_path, cluster.address) as site:
        site.set(kafka__partitions=4, **QUICK_REBALANCE)
        scenario, workers = Scenario(site, parts=SECONDS, pages_each=200, seed=SEED), {}

        def start(place, app="stream", **env):
            workers[place] = site.worker(app, CLICKLOOP_HOME=str(tmp_path / f"w{place}"), **env)

        def traffic(seconds):
            for _ in range(seconds):
                scenario.send()
                time.sleep(1)

        def leave(place):
            workers[place].stop()
            traffic(2)
            start(place)

        def die(place):
            workers[place].stop(patience=0)
            start(place)

        def die_in_a_commit(place):
            workers[place].stop(patience=0)
            start(place, FAULTY, FAULT=f"{draw.choice(STEPS)}:SIGKILL")
            traffic(8)
            die(place)

        def lose_the_disk(place):
            workers[place].stop(patience=0)
            shutil.rmtree(tmp_path / f"w{place}", ignore_errors=True)
            start(place)

        def freeze(place):
            workers[place].process.send_signal(signal.SIGSTOP)
            traffic(draw.randint(1, 8))
            workers[place].process.send_signal(signal.SIGCONT)

        def lose_a_broker(place):
            cluster.kill(place)
            traffic(draw.randint(0, 6))
            cluster.start(place)

        for place in range(3):
            start(place)
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            traffic(draw.randint(2, 8))
            assert all(worker.running for worker in workers.values())
            fault = draw.choice([leave, die, die_in_a_commit, lose_the_disk, freeze, lose_a_broker])
            print(fault.__name__, place := draw.randrange(3), flush=True)
            fault(place)
        scenario.check(seconds=300)
        print(
            f"{len(scenario.pages):,} pages and {len(scenario.clicks):,} clicks, each joined once"
        )
