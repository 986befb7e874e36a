"""`status`: what is running, how far behind it is, and what has been rejected."""

from argparse import Namespace
from typing import Any

from clickloop.config_file import load_config
from clickloop.kafka import Kafka
from infra.display import describe
from infra.output import print_json, printable, show, table
from infra.rejects import tally_rejects
from infra.scrape import scrape_all
from trainer.registry import Registry

_RECENT_REJECTS = 100_000  # offsets of each partition that are read
_CAUSES = 10


def status(arguments: Namespace) -> None:
    config = load_config()
    kafka, registry, services = Kafka(config), Registry(config), scrape_all(config)
    lag = kafka.unjoined(kafka.ends(kafka.places(*kafka.inputs)))
    ends = kafka.ends(kafka.places(kafka.topic("rejects")))
    recent = {number: max(0, end - _RECENT_REJECTS) for (_, number), end in ends.items()}
    rejects = tally_rejects(kafka, recent)
    version, champion = max(registry.versions(), default=None), registry.pointer().champion
    if arguments.json:
        running: list[dict[str, Any]] = [
            {"service": s.service, "pid": s.pid, "metrics": s.address, "state": describe(s)}
            for s in services
        ]
        print_json(
            {
                "brokers": kafka.brokers,
                "services": running,
                "lag": lag,
                "version": version,
                "champion": champion,
                "rejects": rejects.count,
                "causes": rejects.causes(),
            }
        )
        return
    rows = [["Kafka", kafka.brokers]]
    rows.append(["not yet joined", ", ".join(f"{n:,} of {topic}" for topic, n in lag.items())])
    for name in ("worker", "trainer", "replay"):
        states = [f"{describe(s)} (pid {s.pid})" for s in services if s.service == name]
        rows += [[name, state] for state in states or ["not running from this folder"]]
    rows.append(["registry", f"newest version {version or 'none'}, champion {champion or 'none'}"])
    rows.append(["rejects", f"{rejects.count:,}" + " among the latest" * any(recent.values())])
    show(table(["", ""], rows))
    for cause in rejects.causes()[:_CAUSES]:
        show(f"  {cause}", f"    {printable(cause.data)[:150]}")
