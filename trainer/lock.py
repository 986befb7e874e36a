"""Keeps a second copy of a service off the same registry."""

import contextlib
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from clickloop.errors import ClickloopError, require
from clickloop.targets import is_locked
from trainer.folder import Folder

_BEAT = 2.0  # seconds between two renewals of a lease
_MISSED_BEATS = 6  # after which its holder counts as dead

_log = logging.getLogger("clickloop")


@contextlib.contextmanager
def sole(folder: Folder, service: str, beat: float = _BEAT) -> Iterator[None]:
    refusal = f"another {service} is already running on {folder.url}"
    if folder.local is None:
        with _lease(folder, f"leases/{service}", refusal, beat):
            yield
        return
    folder.local.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder.local / f"{service}.lock", blocking=False).acquire()
    except filelock.Timeout:
        raise ClickloopError(refusal) from None
    with lock:
        yield


def in_use(folder: Folder, service: str) -> bool:
    """Whether that service, on any machine, holds what `sole` takes."""
    if folder.local:
        return is_locked(folder.local / f"{service}.lock")
    lease = f"leases/{service}/{max(folder.numbers(f'leases/{service}'), default=0)}"
    held, deadline = folder.read(lease), time.monotonic() + 1.5 * _BEAT
    while held and time.monotonic() < deadline:
        time.sleep(0.2)
        if (now := folder.read(lease)) != held:
            return bool(now)
    return False


@contextlib.contextmanager
def _lease(folder: Folder, leases: str, refusal: str, beat: float) -> Iterator[None]:
    """An object store has no locks. Whoever creates the next numbered lease holds it, and keeps
    rewriting it. One that is empty or has stopped changing is free, so no two clocks need agree.
    """
    last = max(folder.numbers(leases), default=0)
    if held := folder.read(f"{leases}/{last}"):
        _log.info("waiting up to %.0f s to see if the registry is in use", beat * _MISSED_BEATS)
        for _ in range(2 * _MISSED_BEATS):
            time.sleep(beat / 2)
            if not (now := folder.read(f"{leases}/{last}")):
                break
            require(now == held, refusal)
    own, done = f"{leases}/{last + 1}", threading.Event()
    require(folder.create(own, uuid.uuid4().bytes), refusal)
    require(folder.numbers(leases)[-1] == last + 1, refusal)
    folder.delete(f"{leases}/{last}")

    def renew() -> None:
        while not done.wait(beat):
            with contextlib.suppress(ClickloopError):
                if max(folder.numbers(leases), default=0) > last + 1:
                    _log.error("clickloop: %s, and has taken over", refusal)
                    os._exit(1)  # at once: whatever it went on to write would be a second copy's
                folder.write(own, uuid.uuid4().bytes)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        with contextlib.suppress(ClickloopError):
            folder.write(own, b"")
