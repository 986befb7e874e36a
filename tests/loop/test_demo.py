"""`clickloop demo`, which the suite runs once, with a real Prometheus watching."""

from pathlib import Path
from typing import NamedTuple

import pytest

from clickloop.config import Config
from clickloop.ports import free_port
from simulator.synthetic.scoreboard import Scoreboard
from tests.operating.prometheus import RULES, Prometheus
from tests.support.browser import rendered
from tests.support.site import Site
from trainer.registry import Registry

pytestmark = pytest.mark.timeout(1500)


class Demo(NamedTuple):
    folder: Site
    result: dict
    prometheus: Prometheus


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("demo")) as folder:
        folder.set(kafka__brokers=f"127.0.0.1:{free_port()}", registry=folder.path / "the user's")
        prometheus = Prometheus(folder)
        yield Demo(folder, folder.json("demo", "--requests", 50_000), prometheus)


def test_the_demo_runs_on_a_kafka_of_its_own(demo):
    folder, result, _ = demo
    assert result["versions"] >= 2 and result["champion"]
    assert all(accuracy["auc"] > 0.65 for accuracy in result["accuracy"].values())
    assert not (folder.path / "the user's").exists()


def test_revenue_rises_falls_at_the_shift_and_recovers(demo):
    start, before, after, end = demo.result["rpm"].values()
    rounds = Scoreboard.read(Path(demo.result["report"]).parent).rounds
    assert max(own.rpm["served"] for own in rounds if own.model) > 1.1 * start["served"]
    if rounds[20].model:  # on a very busy machine, the first champion may come after the shift
        assert after["served"] / after["perfect"] < before["served"] / before["perfect"]
    assert end["perfect"] > end["served"] > end["frozen"]
    page = rendered(Path(demo.result["report"]))
    assert "What the market truly paid" in page and f"{end['frozen']:,.0f}" in page


def test_the_spoiled_version_is_rejected_and_never_served(demo):
    home = Path(demo.result["report"]).parent
    board, registry = Scoreboard.read(home), Registry(Config(home=home))
    assert {verdict.verdict for verdict in registry.verdicts(board.spoiled)} == {"reject"}
    assert not any(str(own.model).endswith(f"/{board.spoiled}") for own in board.rounds)


def test_every_panel_of_the_dashboard_has_data(demo):
    assert demo.prometheus.empty_panels() == []


def test_each_service_serves_its_own_metrics_and_its_disk(demo):
    """A module of another's metrics, once imported, would serve zeros that raise alerts."""
    owners = {"join": "worker", "train": "trainer", "replay": "replay", "serve": "server"}
    series = demo.prometheus.series('count by (__name__, service) ({__name__=~"clickloop_.*"})')
    served = {(labels["__name__"].split("_")[1], labels["service"]) for labels, _ in series}
    assert served == {*owners.items(), *(("disk", service) for service in owners.values())}


def test_every_alert_can_be_evaluated_and_none_fires(demo):
    for rule in RULES.values():
        demo.prometheus.series(rule["expr"])
    assert demo.prometheus.series('ALERTS{alertstate="firing", alertname!~"Disk.*"}') == []
