"""Lists each running service in a file, which Prometheus and `clickloop status` watch."""

import atexit
import fcntl
import json
import logging
import os
import socket
from pathlib import Path
from typing import NamedTuple

from clickloop.config import Config


def target_file(config: Config, pid: int) -> Path:
    return config.home / "targets" / f"{pid}-{socket.gethostname()}.json"


def list_target(config: Config, service: str, host: str, port: int) -> None:
    """Lists this process for Prometheus's `file_sd_configs` until it exits.

    It takes the place of any of its service that was killed. The file stays locked while the
    process lives, which a process id would not show to another container.
    """
    for target in listed_targets(config):
        if target.service == service and not target.alive:
            target.path.unlink(missing_ok=True)
    address = f"{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
    labels = {"service": service, "__meta_bind": host}
    path = target_file(config, os.getpid())
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps([{"targets": [address], "labels": labels}]))
    fcntl.flock(os.open(draft, os.O_RDWR), fcntl.LOCK_EX)
    draft.replace(path)
    atexit.register(path.unlink, missing_ok=True)
    logging.getLogger("clickloop").info("metrics at http://%s/metrics", address)


class Target(NamedTuple):
    service: str
    pid: int
    host: str
    address: str | None  # None if it listens on another machine's loopback
    alive: bool
    path: Path


def read_target(path: Path) -> Target | None:
    """None if the file has gone, or no service wrote it."""
    pid, _, host = path.stem.partition("-")
    try:
        entry = json.loads(path.read_text())[0]
        address, labels = entry["targets"][0], entry["labels"]
        if host != socket.gethostname() and address.startswith(("127.", "localhost:")):
            everywhere = labels["__meta_bind"] == "0.0.0.0"
            address = f"{host}:{address.rpartition(':')[2]}" if everywhere else None
        alive = is_locked(path)
        if alive or path.exists():
            return Target(labels["service"], int(pid), host, address, alive, path)
    except (OSError, ValueError, LookupError, TypeError):
        pass
    return None


def listed_targets(config: Config) -> list[Target]:
    found = map(read_target, target_file(config, 0).parent.glob("*.json"))
    return sorted(filter(None, found), key=lambda target: (target.host, target.pid))


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
