"""Reads the metrics of the services on this machine."""

import contextlib
import http.client
import json
import os
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from clickloop.config import Config
from clickloop.metrics import target_file


@dataclass
class Scrape:
    service: str
    pid: int
    address: str
    samples: list[Sample] = field(default_factory=list)

    def total(self, name: str, **labels: str) -> float:
        """The sum over the series of `clickloop_{name}` that have these labels."""
        return sum(self.by(name, "", **labels).values())

    def by(self, name: str, label: str, **labels: str) -> dict[str, float]:
        totals: dict[str, float] = {}
        for sample in self.samples:
            if sample.name == f"clickloop_{name}" and labels.items() <= sample.labels.items():
                key = sample.labels.get(label, "")
                totals[key] = totals.get(key, 0) + sample.value
        return totals


def scrape(config: Config, pid: int) -> Scrape | None:
    """None if the process lists no target, has died, or does not answer."""
    try:
        target = json.loads(target_file(config, pid).read_text())[0]
        os.kill(pid, 0)
        address = target["targets"][0]
        with contextlib.closing(http.client.HTTPConnection(address, timeout=3)) as connection:
            connection.request("GET", "/metrics")
            families = text_string_to_metric_families(connection.getresponse().read().decode())
        samples = [sample for family in families for sample in family.samples]
    except (OSError, ValueError, http.client.HTTPException):
        return None
    return Scrape(target["labels"]["service"], pid, address, samples)


def scrape_all(config: Config) -> list[Scrape]:
    pids = sorted(int(path.stem) for path in target_file(config, 0).parent.glob("*.json"))
    return [found for pid in pids if (found := scrape(config, pid))]
