"""`run` and `broker`: the commands that start other processes."""

import contextlib
import logging
import os
import time
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from clickloop.config_file import load_config
from clickloop.kafka import LOCAL_PORT, Kafka
from clickloop.ports import free_port, port_is_free
from clickloop.signals import Signals
from infra.broker import BrokerRunning, local_broker
from infra.commands.feed import feed_options
from infra.display import Display
from infra.output import print_json, show, table
from infra.rejects import tally_rejects
from infra.report import write_report
from infra.summary import Summary
from infra.supervisor import PYTHON, SERVICES, Interrupted, Supervisor
from simulator.synthetic.scoreboard import Scoreboard
from trainer.registry import Registry

_log = logging.getLogger("clickloop")


def broker(arguments: Namespace) -> None:
    signals = Signals()
    with local_broker(load_config(), arguments.port or LOCAL_PORT) as (child, address):
        _log.info("Kafka is ready at %s; Ctrl-C stops it", address)
        while not signals.stop:
            if not child.running:
                raise child.failure()
            time.sleep(0.1)


def run(arguments: Namespace) -> None:
    if not arguments.files:
        adapter = {"adapter": (*PYTHON, "infra", "feed", "--topics")}
        run_loop(
            os.environ,
            SERVICES | (adapter if load_config().adapter.topics else {}),
            None,
            arguments.json,
        )
        return

    def drive(supervisor: Supervisor) -> None:
        supervisor.feed(["feed", "--require-clicks", *feed_options(arguments)])
        supervisor.drain()

    services = {name: command for name, command in SERVICES.items() if name != "server"}
    run_loop(os.environ, services, drive, arguments.json)


def run_loop(
    environ: Mapping[str, str],
    services: Mapping[str, Sequence[str]],
    drive: Callable[[Supervisor], None] | None,
    as_json: bool,
) -> None:
    """Runs the services until `drive` returns or, with none, until Ctrl-C. Then reports."""
    config, signals = load_config(environ), Signals()
    registry, started = Registry(config), time.monotonic()
    before = max(registry.versions(), default=0)
    with contextlib.ExitStack() as cluster:
        local = None
        if not config.kafka.brokers:
            port = LOCAL_PORT if port_is_free(LOCAL_PORT) else free_port()
            with contextlib.suppress(BrokerRunning):
                local, _ = cluster.enter_context(local_broker(config, port))
        kafka = Kafka(config)
        kafka.ensure_topics()
        ends = kafka.ends(kafka.places(kafka.topic("rejects")))
        with (
            contextlib.suppress(Interrupted),
            Display(registry) as display,
            contextlib.ExitStack() as children,
        ):
            supervisor = Supervisor(config, environ, signals, display, children)
            if local:
                supervisor.watch(local)
            supervisor.start_services(services)
            (drive or Supervisor.run_forever)(supervisor)
        rejects = tally_rejects(kafka, {number: end for (_, number), end in ends.items()})
        del kafka  # its client would complain of the broker's going

    summary = Summary.of(registry, before, rejects.count)
    report = (config.home / "report.html").absolute()
    write_report(config, report)
    for warning in supervisor.warnings():
        _log.warning("%s", warning)
    if rejects.count:
        _log.warning("%s", rejects.describe("Kafka (see `clickloop rejects`)"))
    stages = board.stages() if (board := Scoreboard.read(config.home)) else {}
    freshness = summary.freshness(config.join.window) if stages else None
    if as_json:
        live = {"rpm": stages, "freshness_seconds": freshness} if stages else {}
        print_json(summary.json() | {"report": str(report)} | live)
    else:
        sides = list(dict.fromkeys(side for rpms in stages.values() for side in rpms))
        rows = [[k, *(f"{v[s]:,.0f}" if s in v else "" for s in sides)] for k, v in stages.items()]
        truth: list[Any] = [table(["true RPM", *(f">{side}" for side in sides)], rows)] * bool(
            stages
        )
        if freshness:
            truth.append(
                f"A click reached a champion {freshness:.0f} s after its window, on average."
            )
        show(*summary.parts(), *truth, f"Took {time.monotonic() - started:.0f} s. Report: {report}")
    if drive and signals.stop:
        raise KeyboardInterrupt
