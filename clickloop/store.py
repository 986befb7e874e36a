"""A local RocksDB copy of partitions of a compacted topic.

Kafka holds the state; this copy only saves reading it all again. It is never ahead of Kafka, it
records how far it has got, and it is thrown away whenever there is doubt about it.
"""

import contextlib
import itertools
import logging
import operator
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock
import msgspec
import rocksdict

from clickloop.kafka import TOMBSTONE_RETENTION
from clickloop.records import Write

_BOOKMARK = b"\xff"  # no UTF-8 key starts with this byte
_MOST_BEHIND = 60.0  # seconds that a write may be held in memory
_block_cache = rocksdict.Cache(32 * 2**20)
_log = logging.getLogger("clickloop")


class StoreFailed(Exception):
    """RocksDB failed. The copy is gone, and has to be restored."""


class _Bookmark(msgspec.Struct, tag_field="format", tag="bookmark/2"):
    topic_id: str
    positions: list[int]
    written: float  # wall-clock seconds


class Store:
    def __init__(self, folder: Path, large: bool = False, held: int = 0) -> None:
        """Opens what is in the folder, whose values may be `large`.

        Up to `held` keys wait in memory, or `held` bytes if values are large, so that one that
        keeps changing is seldom written, and one that is soon deleted never is.
        """
        self._most_held, self._written = held, time.monotonic()
        self._held: dict[bytes, bytes | None] = {}
        self._folder = folder
        self._large = large
        self._db: rocksdict.Rdict | None = None
        self._no_log = rocksdict.WriteOptions()
        # What a crash takes from memory is read from Kafka again.
        self._no_log.disable_wal = True  # type: ignore[method-assign, assignment]
        self._topic_id = ""
        self.positions: list[int] = []  # the next offset in each partition
        with contextlib.suppress(StoreFailed), self._guard():
            self._open()
            if stored := self.get(_BOOKMARK):
                mark = msgspec.msgpack.decode(stored, type=_Bookmark)
                # An old copy may have missed deletions that Kafka has since compacted away.
                if (time.time() - mark.written) * 1000 < 0.8 * TOMBSTONE_RETENTION:
                    self._topic_id, self.positions = mark.topic_id, mark.positions
        if not self.positions:
            self._empty()

    def follow(self, topic_id: str, ends: list[int]) -> None:
        """Makes it a copy of the partitions that end at these offsets: if it is not one, empty."""
        same = topic_id == self._topic_id and len(ends) == len(self.positions)
        if not (same and all(map(operator.le, self.positions, ends))):
            if self.positions or self._db is None:
                self._empty()
            self._topic_id, self.positions = topic_id, [0] * len(ends)

    def _empty(self) -> None:
        self._destroy()
        with self._guard():
            self._open()

    def _open(self) -> None:
        options = rocksdict.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_write_buffer_size(8 * 2**20)
        options.set_keep_log_file_num(2)
        options.set_compression_type(rocksdict.DBCompressionType.none())
        table = rocksdict.BlockBasedOptions()
        table.set_block_cache(_block_cache)
        if self._large:
            options.set_enable_blob_files(True)  # compaction then leaves large values in place
            options.set_min_blob_size(4096)
        else:
            table.set_bloom_filter(10, False)
        options.set_block_based_table_factory(table)
        self._folder.mkdir(parents=True, exist_ok=True)
        # Never `AccessType.with_ttl`: in rocksdict 0.3.29, a compaction then drops every key.
        self._db = rocksdict.Rdict(str(self._folder), options)

    def get(self, key: bytes) -> bytes | None:
        if self._db is None:
            raise StoreFailed(f"{self._folder} is closed")
        if key in self._held:
            return self._held[key]
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:  # rocksdict raises nothing narrower
            raise self._failed(error) from None
        return value

    def items(self, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """It leaves out new keys that are still held."""
        assert self._db is not None
        with self._guard():
            cursor = self._db.iter()
            try:
                cursor.seek(start)
                while cursor.valid() and (key := cursor.key()) != _BOOKMARK:
                    if (value := self._held.get(key, cursor.value())) is not None:
                        yield key, value
                    cursor.next()
                cursor.status()  # an error looks like the end until it is asked for
            finally:
                del cursor

    def write(self, writes: Iterable[Write], positions: list[int]) -> None:
        """Applies committed writes, which bring the copy up to these offsets."""
        if self._db is None:
            raise StoreFailed(f"{self._folder} is closed")
        self._held.update(writes)
        self.positions = positions
        size = sum(map(len, filter(None, self._held.values()))) if self._large else len(self._held)
        if self._large and size >= self._most_held:
            self._most_held = 0  # they outlive their time here, so holding them only takes memory
        if size >= self._most_held or time.monotonic() - self._written > _MOST_BEHIND:
            self.flush()

    def flush(self) -> None:
        """Writes what is held."""
        assert self._db is not None
        batch, held, self._held = rocksdict.WriteBatch(raw_mode=True), self._held, {}
        for key, value in held.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        mark = _Bookmark(self._topic_id, self.positions, time.time())
        batch.put(_BOOKMARK, msgspec.msgpack.encode(mark))
        with self._guard():
            self._db.write(batch, self._no_log)
        self._written = time.monotonic()

    def close(self) -> None:
        if self._db is not None and self._held:
            with contextlib.suppress(StoreFailed):
                self.flush()
        db, self._db = self._db, None
        if db is not None:
            with contextlib.suppress(Exception):
                db.close()

    def _destroy(self) -> None:
        self._held = {}
        self.close()
        self.positions = []
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except StoreFailed:
            raise
        except Exception as error:
            raise self._failed(error) from None

    def _failed(self, error: Exception) -> StoreFailed:
        _log.warning("dropping the local state in %s: %s", self._folder, error)
        self._destroy()
        return StoreFailed(f"{self._folder}: {error}")


def claim_folder(root: Path, kind: str) -> tuple[Path, filelock.BaseFileLock]:
    """The first state folder that no other process of its kind on this machine holds."""
    for number in itertools.count():
        folder = root / f"{kind}-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / "lock", blocking=False, thread_local=False)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire()
            return folder, lock
    raise AssertionError
