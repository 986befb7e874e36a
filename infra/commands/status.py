"""`status`: whether all is healthy and, if not, why."""

import socket
import sys
from argparse import Namespace
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from confluent_kafka import KafkaException

from clickloop.config import Config
from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka
from clickloop.targets import listed_targets
from infra import health
from infra.display import describe
from infra.output import print_json, printable, show, table
from infra.rejects import RejectTally, tally_rejects
from infra.scrape import scrape_target
from trainer.lock import in_use
from trainer.registry import Registry

_PATIENCE = 3.0  # seconds, for Kafka's answer
_RECENT_REJECTS = 100_000  # offsets of each partition that are read
_CAUSES = 5
_USUAL = ("worker", "trainer", "replay", "server")


def status(arguments: Namespace) -> None:
    look = _Look(load_config())
    problems = sorted(dict.fromkeys(look.problems), key=lambda problem: problem.severity)
    faults = sum(problem.severity == "critical" for problem in problems)
    if arguments.json:
        print_json({"healthy": not faults, "problems": problems} | look.facts)
    else:
        show("NOT HEALTHY" if faults else "Working, with warnings" if problems else "Healthy")
        if problems:
            show(table(["", "", ""], ([p.severity, p.alert, p.message] for p in problems)))
        show("", table(["", ""], look.rows()))
        causes = look.rejects.causes()
        for cause in causes[:_CAUSES]:
            show(f"  {cause}", f"    {printable(cause.data)[:150]}")
        if len(causes) > _CAUSES:
            show(f"  and {len(causes) - _CAUSES} more: see `clickloop status --json`")
    if faults:
        sys.exit(1)


class _Look:
    """A part that cannot be reached is a problem, and its facts stay None."""

    def __init__(self, config: Config) -> None:
        self.problems: list[health.Problem] = []
        self.rejects = RejectTally()
        self.facts: dict[str, Any] = dict.fromkeys(
            ("brokers", "services", "workers", "lag", "version", "champion", "rejects")
        )
        self._lines: dict[str, str] = {}
        self._killed: set[str] = set()
        self._unlisted = dict.fromkeys(_USUAL, "not running from this folder")
        self._services(config)
        running = {own["service"] for own in self.facts["services"]} | self._killed
        if config.adapter.topics and running and "adapter" not in running:
            why = "no `clickloop feed --topics` runs from this folder: with none, no page is joined"
            self.problems.append(health.warning("ServiceMissing", why))
        for alert, part in (("KafkaDown", self._kafka), ("RegistryDown", self._registry)):
            try:
                part(config)
            except (ClickloopError, OSError) as error:
                self.problems.append(health.critical(alert, str(error)))
        free, used = health.disk_room(config.home)
        self.problems += health.disk_problems(config.home, free, used)
        self._lines["disk"] = f"{free / 2**30:,.1f} GiB free, of {(free + used) / 2**30:,.0f}"
        self.facts |= {"causes": self.rejects.causes(), "disk_free": free}

    def rows(self) -> Iterable[list[str]]:
        services = self.facts["services"]
        for name in dict.fromkeys([*_USUAL, *(service["service"] for service in services)]):
            own = [service for service in services if service["service"] == name]
            for service in own:
                host = f" on {service['host']}" * (service["host"] != socket.gethostname())
                yield [name, f"{service['state']} (pid {service['pid']}{host})"]
            if not own:
                yield [name, self._unlisted[name]]
        for name in ("Kafka", "not yet joined", "registry", "disk", "rejects"):
            yield [name, self._lines.get(name, "unknown")]

    def _services(self, config: Config) -> None:
        targets, self.facts["services"] = listed_targets(config), []
        with ThreadPoolExecutor(16) as pool:
            scrapes = list(pool.map(scrape_target, targets))
        for target, scrape in zip(targets, scrapes, strict=True):
            self.problems += health.service_problems(target, scrape)
            if not target.alive:
                self._killed.add(target.service)
            else:
                silent = "does not answer" if target.address else "running"
                self.facts["services"].append(
                    {
                        "service": target.service,
                        "pid": target.pid,
                        "host": target.host,
                        "metrics": target.address,
                        "state": describe(scrape) if scrape else silent,
                    }
                )

    def _kafka(self, config: Config) -> None:
        kafka = Kafka(config)
        self.facts["brokers"] = self._lines["Kafka"] = kafka.brokers
        try:
            kafka.admin.list_topics(timeout=_PATIENCE)
            workers = len(kafka.describe_group(kafka.join_group).members)
            lag = kafka.unjoined(kafka.ends(kafka.places(*kafka.inputs), committed=True))
            ends = kafka.ends(kafka.places(kafka.topic("rejects")))
            recent = {number: max(0, end - _RECENT_REJECTS) for (_, number), end in ends.items()}
            self.rejects = tally_rejects(kafka, recent, committed=True)
        except KafkaException as error:
            raise ClickloopError(
                f"Kafka at {kafka.brokers} fails ({error.args[0].str()}): "
                "start it, or set kafka.brokers; `clickloop check` says more"
            ) from None
        self.facts |= {"lag": lag, "workers": workers, "rejects": self.rejects.count}
        self.problems += health.join_problems(lag, workers)
        self._unlisted["worker"] = f"{workers} running elsewhere" if workers else "not running"
        self._lines["not yet joined"] = ", ".join(f"{n:,} of {topic}" for topic, n in lag.items())
        among = " among the latest" * any(recent.values())
        self._lines["rejects"] = f"{self.rejects.count:,}{among}"

    def _registry(self, config: Config) -> None:
        registry = Registry(config)
        version, pointer = max(registry.versions(), default=None), registry.pointer()
        self.facts |= {"version": version, "champion": pointer.champion}
        when = f" ({health.ago(registry.manifest(version).published / 1000)})" if version else ""
        self._lines["registry"] = (
            f"newest version {version or 'none'}{when}, champion {pointer.champion or 'none'}"
            + " (pinned)" * pointer.pinned
        )
        idle = [name for name in ("trainer", "replay") if not in_use(registry.folder, name)]
        for name in ("trainer", "replay"):
            self._unlisted[name] = "not running" if name in idle else "running elsewhere"
        self.problems += health.registry_problems(registry, set(idle) - self._killed)
