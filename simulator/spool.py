"""A sequence that can be gone through again and again, in bounded memory."""

import pickle
import tempfile
from collections.abc import Callable, Iterator

import pyarrow

from clickloop.errors import ClickloopError

_IN_MEMORY = 60  # items


class Spool[T]:
    """All but the first items go to a file that has no name, which nothing else can touch."""

    def __init__(self, changed: Callable[[T], bool] = lambda _: False) -> None:
        """An item that has `changed` by the time that the next is asked for is saved again."""
        self._changed = changed
        self._first: list[T] = []
        self._places: list[tuple[int, int, int]] = []  # start, length, and length when unpacked
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._first) + len(self._places)

    def append(self, item: T) -> None:
        if len(self._first) < _IN_MEMORY:
            self._first.append(item)
        else:
            self._places.append(self._save(item))

    def __iter__(self) -> Iterator[T]:
        yield from self._first
        for number, (start, length, unpacked) in enumerate(self._places):
            self._file.seek(start)
            yield (item := pickle.loads(pyarrow.decompress(self._file.read(length), unpacked)))
            if self._changed(item):
                self._places[number] = self._save(item)

    def _save(self, item: T) -> tuple[int, int, int]:
        data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        try:
            start = self._file.seek(0, 2)
            length = self._file.write(pyarrow.compress(data))
            self._file.flush()
        except OSError as error:
            raise ClickloopError(
                f"cannot keep the auctions ({error}): give TMPDIR more room"
            ) from None
        return start, length, len(data)
