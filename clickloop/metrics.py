"""Serves a service's Prometheus metrics."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import prometheus_client
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector, CollectorRegistry

from clickloop.config import Config
from clickloop.errors import ClickloopError
from clickloop.targets import list_target

prometheus_client.disable_created_metrics()


class _Disk(Collector):
    """The file system that holds `home`, measured at each scrape."""

    home: Path | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if self.home is None:
            return
        with contextlib.suppress(OSError):
            disk = shutil.disk_usage(self.home)
            yield GaugeMetricFamily("clickloop_disk_free_bytes", "Room left under home", disk.free)
            yield GaugeMetricFamily("clickloop_disk_used_bytes", "Taken on that disk", disk.used)


_disk = _Disk()
prometheus_client.REGISTRY.register(_disk)


def metrics_registry(config: Config) -> CollectorRegistry:
    """This process's metrics or, with PROMETHEUS_MULTIPROC_DIR, those of all that write there."""
    _disk.home = config.home.absolute()
    if not os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        return prometheus_client.REGISTRY
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    registry.register(_disk)
    return registry


def serve_metrics(config: Config, service: str) -> None:
    host, port = config.metrics.host, config.metrics.port
    try:
        server, _ = prometheus_client.start_http_server(port, host, metrics_registry(config))
    except OSError as error:
        raise ClickloopError(
            f"cannot serve metrics at {host}:{port} ({error.strerror}): change metrics.port"
        ) from None
    list_target(config, service, host, server.server_port)
