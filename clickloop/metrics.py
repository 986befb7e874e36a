"""Serves a service's Prometheus metrics, and says where in a file that Prometheus can watch."""

import atexit
import json
import logging
import os
import socket
from pathlib import Path

import prometheus_client

from clickloop.config import Config
from clickloop.errors import ClickloopError

prometheus_client.disable_created_metrics()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


def target_file(config: Config, pid: int) -> Path:
    return config.home / "targets" / f"{pid}.json"


def serve_metrics(config: Config, service: str) -> None:
    host, port = config.metrics.host, config.metrics.port
    try:
        server, _ = prometheus_client.start_http_server(port, host)
    except OSError as error:
        raise ClickloopError(
            f"cannot serve metrics at {host}:{port} ({error.strerror}): change metrics.port"
        ) from None
    list_target(config, service, host, server.server_port)


def list_target(config: Config, service: str, host: str, port: int) -> None:
    """Lists this process for Prometheus's `file_sd_configs` until it exits."""
    address = f"{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
    path = target_file(config, os.getpid())
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps([{"targets": [address], "labels": {"service": service}}]))
    draft.replace(path)
    atexit.register(path.unlink, missing_ok=True)
    logging.getLogger("clickloop").info("metrics at http://%s/metrics", address)
