"""The whole loop, as `run` supervises it."""

import json
import shutil
import signal
import subprocess
import urllib.request

import psutil
import pytest

from clickloop.reader import read_to_end
from clickloop.targets import listed_targets
from infra.scrape import scrape_target
from simulator.trials.auction_topic import UnseenAuctions
from tests.support.reference import in_order
from tests.support.site import until


def test_files_go_through_every_service_once(site, market_logs):
    registry = site.for_market()
    bad = site.write(
        "bad.jsonl", '{"request_id": "x"}\n{"request_id": 1, "time": 1700000000000, "ads": [{}]}'
    )
    result = site.json("run", bad, *market_logs)
    examples = site.lines("join", *market_logs)
    assert in_order(site.lines("examples")) == examples
    clicks = sum(ad["clicked"] for example in examples for ad in example["ads"])
    assert (result["examples"], result["clicks"], result["rejects"]) == (32_000, clicks, 2)
    assert result["versions"] == len(registry.versions()) >= 4
    assert result["report"] == str(site.config.home / "report.html")

    names = [name for manifest in registry.manifests() for name in manifest.names()]
    topic = site.kafka.topic("verdicts")
    verdicts = [json.loads(message.value()) for message in read_to_end(site.kafka, topic)]
    assert sorted(verdict["model"] for verdict in verdicts) == sorted(names)
    judged = [verdict["evidence"]["delta"] for verdict in verdicts if verdict["evidence"]["delta"]]
    assert judged and all({"rpm", "cy", "iy", "mliy", "cpc"} <= set(deltas) for deltas in judged)
    promoted = [verdict["model"] for verdict in verdicts if verdict["verdict"] == "promote"]
    assert site.json("models")["champion"] == (promoted or [None])[-1]

    first = registry.manifest(1)
    unseen = UnseenAuctions(site.kafka, [first.position])
    until(lambda: unseen.read(10**6) or unseen.reader.feed_ended)
    unseen.reader.close()
    requests = [auction.page.request_id for auction in unseen.auctions]
    assert requests == [example["request_id"] for example in examples[first.examples // 4 :]]

    site.run("replay", "--drain")  # a restart gives no second verdict
    assert len(list(read_to_end(site.kafka, topic))) == len(names)


def running_loop(site):
    supervisor = site.start("clickloop", "run")

    def answering():
        return list(filter(None, map(scrape_target, listed_targets(site.config))))

    services = until(lambda: len(found := answering()) == 4 and found, 180)  # kernels compile
    return (
        supervisor,
        {s.service: s for s in services},
        psutil.Process(supervisor.process.pid).children(True),
    )


def all_gone(processes):
    return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)


def test_services_serve_valid_metrics_and_ctrl_c_leaves_no_process(folder):
    supervisor, services, processes = running_loop(folder)
    assert len(processes) == 5
    assert shutil.which("promtool"), "install Prometheus, for its promtool"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for service in services.values():
        text = opener.open(f"http://{service.address}/metrics").read()
        assert b"\nclickloop_" in text
        subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
    for process in processes:
        listeners = [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
        assert set(listeners) == {"127.0.0.1"}
    supervisor.process.send_signal(signal.SIGINT)
    assert supervisor.process.wait(60) == 0
    assert all_gone(processes)
    assert "Report:" in supervisor.log.read_text()


@pytest.mark.parametrize("victim", ["trainer", "supervisor"])
def test_a_killed_process_takes_the_others_with_it(site, victim):
    supervisor, services, processes = running_loop(site)
    psutil.Process(services[victim].pid if victim in services else supervisor.process.pid).kill()
    assert supervisor.process.wait(60) != 0
    until(lambda: all_gone(processes))
    assert victim == "supervisor" or "trainer was killed by SIGKILL" in supervisor.log.read_text()
