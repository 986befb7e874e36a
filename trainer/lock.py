"""Keeps a second copy of a service off the same files."""

from pathlib import Path

import filelock

from clickloop.config import Config
from clickloop.errors import ClickloopError


def sole(config: Config, service: str) -> filelock.BaseFileLock:
    """Takes the registry's lock for a service. It is held until it is released or collected."""
    local = config.registry and "://" not in config.registry
    folder = Path(config.registry or "") if local else config.home / "registry"
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / f"{service}.lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ClickloopError(f"another {service} is already running on {folder}") from None
    return lock
