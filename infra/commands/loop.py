"""`demo`, `run` and `broker`: the commands that start other processes."""

import contextlib
import logging
import os
import shutil
import time
from argparse import Namespace
from collections.abc import Mapping, Sequence

import filelock

from clickloop.config_file import FILE_VARIABLE, PREFIX, load_config
from clickloop.errors import ClickloopError
from clickloop.kafka import LOCAL_PORT, Kafka
from clickloop.metrics import free_port
from clickloop.signals import Signals
from infra.broker import BrokerRunning, local_broker, port_is_free
from infra.display import Display
from infra.output import print_json, show
from infra.rejects import tally_rejects
from infra.report import write_report
from infra.summary import Summary
from infra.supervisor import Interrupted, Supervisor
from trainer.registry import Registry

_DEMO_RATE = 2000  # requests a second
_DEMO_SETTINGS = """
[auction]
reserve = 0.02
mainline_reserve = 0.04

[train]
publish_examples = 40_000

[replay]
requests = 8000
"""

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
    clicks = [f"--clicks={path}" for path in arguments.clicks]
    feed = (
        ["feed", "--require-clicks", *clicks, "--", *arguments.files] if arguments.files else None
    )
    _loop(os.environ, feed, arguments.json)


def demo(arguments: Namespace) -> None:
    """Starts afresh in a folder of its own, and leaves the user's Kafka and registry alone."""
    from simulator.market import SETTINGS

    home = (load_config().home / "demo").absolute()
    home.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(home.with_suffix(".lock"), blocking=False).acquire()
    except filelock.Timeout:
        raise ClickloopError(f"a demo is already running in {home}") from None
    with lock:
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        (home / "clickloop.toml").write_text(SETTINGS + _DEMO_SETTINGS)
        environ = {key: value for key, value in os.environ.items() if not key.startswith(PREFIX)}
        environ |= {FILE_VARIABLE: str(home / "clickloop.toml"), f"{PREFIX}HOME": str(home)}
        feed = ["market", f"--requests={arguments.requests or 100_000}", f"--rate={_DEMO_RATE}"]
        _loop(environ, feed, arguments.json, paced=True)


def _loop(
    environ: Mapping[str, str], feed: Sequence[str] | None, as_json: bool, paced: bool = False
) -> None:
    """Runs the services until a feed is used up or, with none, until Ctrl-C. Then reports."""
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
            supervisor.start_services()
            if feed is None:
                supervisor.run_forever()
            else:
                if paced:
                    supervisor.wait_for_services()
                supervisor.feed(feed)
                supervisor.drain()
        rejects = tally_rejects(kafka, {number: end for (_, number), end in ends.items()})
        del kafka  # its client would complain of the broker's going

    summary = Summary.of(registry, before, rejects.count)
    report = (config.home / "report.html").absolute()
    write_report(registry, report)
    for warning in supervisor.warnings():
        _log.warning("%s", warning)
    if rejects.count:
        _log.warning("%s", rejects.describe("Kafka (see `clickloop rejects`)"))
    if as_json:
        print_json(summary.json() | {"report": str(report)})
    else:
        show(*summary.parts(), f"Took {time.monotonic() - started:.0f} s. Report: {report}")
    if feed and signals.stop:
        raise KeyboardInterrupt
