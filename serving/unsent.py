"""Keeps events on disk until Kafka has them, so that they outlive a killed server.

A file is locked by the process that is sending its events. Any server takes up one that is not.
"""

import contextlib
import fcntl
import logging
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgpack

from clickloop.records import unreadable

Event = tuple[int, bytes, bytes]
"""Its kind, key and value."""

_FORMAT = msgpack.packb("unsent/1")


class Unsent:
    """One file: its format's name, and then each event, all in MessagePack."""

    def __init__(self, path: Path, file: IO[bytes] | None) -> None:
        self._path, self._file = path, file
        self.backlog: deque[Event] = deque()  # not yet handed to Kafka's client
        self.in_flight = self.size = 0

    @classmethod
    def new(cls, folder: Path) -> "Unsent":
        return cls(folder / f"{time.time_ns()}-{os.getpid()}.msgpack", None)

    @classmethod
    def abandoned(cls, folder: Path) -> Iterator["Unsent"]:
        """Oldest first. An event that was cut short was never answered, and is left out."""
        for path in sorted(folder.glob("*.msgpack")):
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                if found := cls._take_up(path):
                    yield found

    @classmethod
    def _take_up(cls, path: Path) -> "Unsent | None":
        with contextlib.ExitStack() as cleanup:
            file = cleanup.enter_context(path.open("rb"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.stat()  # its sender may have deleted it just before letting go
            found = cls(path, file)
            try:
                if not _FORMAT.startswith(file.read(len(_FORMAT))):
                    raise ValueError("it does not start with unsent/1")
                for kind, key, data in msgpack.Unpacker(file):
                    found.backlog.append((kind, key, data))
            except (ValueError, TypeError) as error:
                path.rename(kept := path.with_suffix(".unreadable"))
                logging.getLogger("clickloop").warning("%s", unreadable(str(kept), error))
            cleanup.pop_all()
        return found

    def add(self, event: Event) -> None:
        if self._file is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft = self._path.with_suffix(".draft")  # which no one takes up before it is locked
            self._file = draft.open("wb")
            fcntl.flock(self._file, fcntl.LOCK_EX)
            draft.rename(self._path)
            self._file.write(_FORMAT)
        self.size += self._file.write(msgpack.packb(event))
        self._file.flush()

    @property
    def sent(self) -> bool:
        return not (self.in_flight or self.backlog)

    def close(self) -> None:
        """Deletes the file, or if any event is unsent, leaves it for another to take up."""
        with contextlib.suppress(OSError):
            if self.sent:
                self._path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            if self._file:
                self._file.close()
