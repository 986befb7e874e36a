"""A local folder, or one in an object store, whose files are seen whole or not at all."""

import contextlib
import os
import re
import uuid
from collections.abc import Buffer, Iterable, Iterator
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from clickloop.errors import ClickloopError


class Unreachable(ClickloopError):
    """An object store failed, and may well answer again."""


class Folder:
    def __init__(self, url: str) -> None:
        self.url = url
        try:
            self._files, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            extra = ': install it with `pip install ".[s3]"`' * url.startswith("s3:")
            raise ClickloopError(f"cannot open the registry {url}: {error}{extra}") from None
        self.local = Path(self._root) if isinstance(self._files, LocalFileSystem) else None

    def numbers(self, folder: str) -> list[int]:
        """Of its numbered files or folders, in order."""
        with self._naming("list", folder), contextlib.suppress(FileNotFoundError):
            paths = self._files.ls(f"{self._root}/{folder}", detail=False)
            matches = (re.search(r"/(\d+)(\.json|/)?$", path) for path in paths)
            return sorted(int(match[1]) for match in matches if match)
        return []

    def read(self, path: str) -> bytes | None:
        with self._naming("read", path), contextlib.suppress(FileNotFoundError):
            return bytes(self._files.cat_file(f"{self._root}/{path}"))
        return None

    def write(self, path: str, *parts: Buffer) -> None:
        with self._naming("write", path):
            if self.local:
                _draft(self.local / path, parts).replace(self.local / path)
                _sync(self.local / path)
            else:
                self._files.pipe_file(f"{self._root}/{path}", b"".join(parts))

    def create(self, path: str, data: bytes) -> bool:
        """Returns false, and writes nothing, if the file is there already."""
        with self._naming("write", path), contextlib.suppress(FileExistsError):
            if not self.local:
                self._files.pipe_file(f"{self._root}/{path}", data, mode="create")
            elif (self.local / path).exists():  # a lock keeps other writers out
                return False
            else:
                self.write(path, data)
            return True
        return False

    def delete(self, path: str) -> None:
        with self._naming("delete", path), contextlib.suppress(FileNotFoundError):
            self._files.rm(f"{self._root}/{path}", recursive=True)

    @contextlib.contextmanager
    def _naming(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except ClickloopError:
            raise
        except Exception as error:  # each object store's client has errors of its own
            kind = ClickloopError if self.local else Unreachable
            raise kind(f"cannot {action} {self.url}/{path}: {error}") from None


def _draft(path: Path, parts: Iterable[Buffer]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(
        f".{path.name}.{uuid.uuid4().hex if path.suffix == '.json' else 0}.draft"
    )
    with draft.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
    return draft


def _sync(path: Path) -> None:
    """Makes a rename outlast a power cut."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
