"""`clickloop status`, and the problems that it finds."""

import json
import re
import time

import pytest

from clickloop.config import Config
from clickloop.ports import free_port
from clickloop.targets import listed_targets
from clickloop.verdict import Evidence, Verdict
from infra import health
from infra.display import describe
from infra.scrape import scrape_target
from tests.support.site import until
from trainer.folder import Folder
from trainer.guard import ClickRate
from trainer.lock import in_use, sole
from trainer.manifest import Manifest, Position
from trainer.registry import Registry

SERVICE = """
import os, socket, time
from clickloop.config_file import load_config
from clickloop.metrics import serve_metrics
{setup}
serve_metrics(load_config(), {name!r})
time.sleep(300)
"""


def start(site, name, setup="", **env):
    """A process that lists itself and serves metrics as the services do."""
    child = site.start("python", "-c", SERVICE.format(name=name, setup=setup), **env)
    pid = child.process.pid
    return child, until(lambda: [t for t in listed_targets(site.config) if t.pid == pid])[0]


def alerts(problems):
    return {problem.alert: problem.severity for problem in problems}


def test_it_follows_services_here_and_elsewhere_as_they_come_and_go(site):
    def look(code):
        result = json.loads(site.run("status", "--json", code=code).stdout)
        assert result["healthy"] == (code == 0)
        return result, [(problem["alert"], problem["severity"]) for problem in result["problems"]]

    _, problems = look(1)
    assert problems == [("ServiceMissing", "critical"), *[("ServiceMissing", "warning")] * 2]

    elsewhere = site.worker(CLICKLOOP_HOME=str(site.path / "another machine"))
    newcomer, _ = start(site, "newcomer")
    until(lambda: "restored in" in elsewhere.log.read_text())
    folder = Registry(site.config).folder
    with sole(folder, "trainer"), sole(folder, "replay"):
        producer = site.kafka.producer({"transactional.id": site.config.kafka.prefix})
        producer.init_transactions()
        producer.begin_transaction()  # and never ended, as by a worker that has died
        producer.produce(site.kafka.topic("rejects"), b"unfinished")
        producer.flush()
        started = time.monotonic()
        lines = [line.split(None, 1) for line in site.run("status").stdout.splitlines()]
        assert time.monotonic() - started < 30
        assert lines[0] == ["Healthy"] and len(lines) < 24
        assert ["worker", "1 running elsewhere"] in lines
        assert ["trainer", "running elsewhere"] in lines
        assert ["newcomer", f"running (pid {newcomer.process.pid})"] in lines

        newcomer.process.kill()
        newcomer.process.wait()
        result, problems = look(1)
        assert problems == [("ServiceDown", "critical")] and result["services"] == []
        _, successor = start(site, "newcomer")
        assert listed_targets(site.config) == [successor]


def test_it_says_what_it_can_when_kafka_and_the_registry_fail(folder):
    folder.set(kafka__brokers=f"127.0.0.1:{free_port()}")
    Registry(folder.config).folder.write("champion.json", b"{")
    start(folder, "replay")
    (folder.config.home / "targets/notes.json").write_text("[1]")
    result = json.loads(folder.run("status", "--json", code=1).stdout)
    assert [problem["alert"] for problem in result["problems"]] == ["KafkaDown", "RegistryDown"]
    assert folder.config.kafka.brokers in result["problems"][0]["message"]
    assert [result[key] for key in ("lag", "rejects", "version", "champion")] == [None] * 4
    assert [service["service"] for service in result["services"]] == ["replay"]


TROUBLES = {
    "adapter": (
        "from stream.adapter import metrics as m; m.UP_TO_DATE.set(time.time() - 90);"
        "m.OUTAGE.labels('taps').set(1); m.LAG.labels('views', 0).set(10**6)",
        {"AdapterStalled": "critical", "AdapterOutage": "critical", "AdapterLag": "warning"},
    ),
    "worker": (
        "from stream import metrics as m; m.UP_TO_DATE.set(time.time() - 90);"
        "m._OUTAGE.labels('clicks', 0).set(1); m._OUTAGE.labels('impressions', 0).set(0);"
        "m.RECORDS.labels('clicks').inc(100); m.count({'rejects': 2})",
        {"JoinStalled": "critical", "ClickOutage": "critical", "Rejects": "warning"},
    ),
    "trainer": (
        "from trainer import metrics as m; m.alarm('spike'); m.LAG.set(10**6);"
        "m._CALIBRATION.labels('dstn').set(0.5)",
        {"ClickRateAlarm": "critical", "TrainerLag": "warning", "Calibration": "warning"},
    ),
    "server": (
        "from serving import metrics as m; m.STALE.set(1); m.WAITING.set(5); m.UNLOGGED.inc()",
        {"StaleModel": "critical", "EventsWaiting": "critical"}
        | dict.fromkeys(["NoChampion", "EventsUnlogged", "HistoriesStale"], "warning"),
    ),
}


@pytest.mark.parametrize("name", TROUBLES)
def test_a_service_s_metrics_show_its_troubles(folder, name):
    setup, expected = TROUBLES[name]
    _, target = start(folder, name, setup)
    scrape = scrape_target(target)
    assert alerts(health.service_problems(target, scrape)) == expected
    assert re.search("WAITING for (taps|clicks)$|STOPPED|STALE", describe(scrape))


def test_a_busy_server_of_several_processes_is_sound_and_measures_its_disk(folder):
    setup = (
        "from serving import metrics as m; m.VERSION.labels('champion').set(7)\n"
        "m.KAFKA_SEEN.set(time.time()); m.WAITING.set(5); m.PAGES.labels('control').inc(3)\n"
        "if not os.fork(): m.PAGES.labels('control').inc(2); m.KAFKA_SEEN.set(time.time());"
        " m.VERSION.labels('champion').set(7); os._exit(0)\n"
        "os.wait()"
    )
    _, target = start(folder, "server", setup, PROMETHEUS_MULTIPROC_DIR=str(folder.path))
    scrape = scrape_target(target)
    assert describe(scrape) == "5 pages, version 7"
    assert not alerts(health.service_problems(target, scrape))
    size = scrape.total("disk_free_bytes") + scrape.total("disk_used_bytes")
    assert size == pytest.approx(sum(health.disk_room(folder.path)), rel=0.01)
    assert alerts(health.service_problems(target, None)) == {"ServiceDown": "critical"}


def test_another_machine_s_loopback_is_not_taken_for_this_one_s(folder):
    _, target = start(folder, "trainer", "socket.gethostname = lambda: 'far-away'")
    assert (target.host, target.address, target.alive) == ("far-away", None, True)
    assert not alerts(health.service_problems(target, scrape_target(target)))
    listing = target.path.read_text().replace('bind": "127.0.0.1', 'bind": "0.0.0.0')
    target.path.write_text(listing)
    assert listed_targets(folder.config)[0].address.startswith("far-away:")


def test_a_lease_in_an_object_store_shows_whether_its_service_runs():
    folder = Folder("memory://status")
    with sole(folder, "trainer", beat=0.05):
        assert in_use(folder, "trainer") and not in_use(folder, "replay")
    assert not in_use(folder, "trainer")


def test_the_registry_shows_an_old_champion_and_withheld_verdicts(tmp_path):
    registry = Registry(Config(home=tmp_path))

    def judge(version, outcome, hours_ago=0, **evidence):
        published = int(time.time() - 3600 * hours_ago) * 1000
        facts = (published, {}, Position(), 0, {}, [], ClickRate(), {}, 0)
        registry.publish(Manifest(2, version, None, *facts), {})
        verdict = Verdict(1, f"dstn/{version}", "", outcome, "why", 0, Evidence(**evidence))
        registry.record(version, [verdict])
        if outcome == "promote":
            registry.order(verdict.model, False)
        return alerts(health.registry_problems(registry, idle=[]))

    assert judge(1, "promote", hours_ago=25) == {"ChampionOld": "warning"}
    assert judge(2, "promote", hours_ago=23) == {}
    assert judge(3, "withheld", rerun_error=0.3) == {"Fidelity": "warning"}
    assert judge(4, "withheld") == judge(5, "superseded") == {}
    assert judge(6, "withheld") == {"VerdictsWithheld": "warning"}
    assert judge(7, "promote") == {}
    assert alerts(health.registry_problems(registry, ["trainer"])) == {"ServiceMissing": "critical"}


def test_a_backlog_and_a_filling_disk_are_told(tmp_path):
    assert alerts(health.join_problems({"a": 90_000, "b": 20_000}, 1)) == {"JoinLag": "warning"}
    found = [alerts(health.disk_problems(tmp_path, free, 2**36)) for free in (2**34, 2**32, 2**29)]
    assert found == [{}, {"DiskLow": "warning"}, {"DiskFull": "critical"}]
