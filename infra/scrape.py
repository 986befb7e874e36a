"""Reads the metrics of the services that share this `home`."""

import contextlib
import http.client
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from clickloop.config import Config
from clickloop.targets import Target, read_target, target_file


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


def scrape_target(target: Target | None) -> Scrape | None:
    """None if the process has died, or does not answer."""
    if not (target and target.alive and target.address):
        return None
    try:
        with contextlib.closing(http.client.HTTPConnection(target.address, timeout=3)) as client:
            client.request("GET", "/metrics")
            families = text_string_to_metric_families(client.getresponse().read().decode())
        samples = [sample for family in families for sample in family.samples]
    except (OSError, ValueError, http.client.HTTPException):
        return None
    return Scrape(target.service, target.pid, target.address, samples)


def scrape(config: Config, pid: int) -> Scrape | None:
    return scrape_target(read_target(target_file(config, pid)))
