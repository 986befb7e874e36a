"""Sums up rejected records for a person to read."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import msgspec

from clickloop.kafka import Kafka
from clickloop.reader import read_to_end
from clickloop.records import Reject, unreadable
from infra.output import printable

_PARTICULARS = re.compile(r"'[^']*'?|\d[\d,.]*")  # what differs between rejects of one cause
_MOST_CAUSES = 1000
_SHOWN_CAUSES = 5


@dataclass
class Cause:
    count: int
    reason: str
    origin: str
    data: str

    def __str__(self) -> str:
        return printable(f"{self.count:,} like {self.origin}: {self.reason}")


class RejectTally:
    """Counts rejects by cause, and keeps the first of each as a sample."""

    def __init__(self) -> None:
        self.count = 0
        self._causes: dict[str, Cause] = {}

    def __call__(self, reject: Reject) -> None:
        self.count += 1
        key = _PARTICULARS.sub("", reject.reason)
        if key in self._causes:
            self._causes[key].count += 1
        elif len(self._causes) < _MOST_CAUSES:
            data = reject.data[:200].decode(errors="backslashreplace")
            self._causes[key] = Cause(1, reject.reason, reject.origin, data)

    def causes(self) -> list[Cause]:
        return sorted(self._causes.values(), key=lambda cause: -cause.count)

    def describe(self, where: str) -> str:
        lines = [f"{self.count:,} rejected, and kept in {where}:", *self.causes()[:_SHOWN_CAUSES]]
        return "\n  ".join(map(str, lines))


class RejectFile(RejectTally):
    """For commands that have no broker: writes each reject to a file, and sums up at the end."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._file: IO[bytes] | None = None

    def __call__(self, reject: Reject) -> None:
        super().__call__(reject)
        if self._file is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("wb")
        self._file.write(msgspec.json.encode(reject.readable()) + b"\n")

    def __enter__(self) -> Self:
        self._path.unlink(missing_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            self._file.close()
            logging.getLogger("clickloop").warning("%s", self.describe(str(self._path)))


def read_rejects(
    kafka: Kafka, starts: Mapping[int, int] | None = None, committed: bool = False
) -> Iterator[Reject]:
    topic = kafka.topic("rejects")
    decode = msgspec.msgpack.Decoder(Reject).decode
    for message in read_to_end(kafka, topic, starts, committed):
        try:
            yield decode(message.value() or b"")
        except ValueError as error:
            raise unreadable(f"{topic}[{message.partition()}]@{message.offset()}", error) from None


def tally_rejects(
    kafka: Kafka, starts: Mapping[int, int] | None = None, committed: bool = False
) -> RejectTally:
    """With `committed`, it does not wait for an open transaction, whose worker may be dead."""
    tally = RejectTally()
    for reject in read_rejects(kafka, starts, committed):
        tally(reject)
    return tally
