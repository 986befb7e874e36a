"""Versions, their verdicts and the champion, in a folder that fsspec can reach.

versions/000042/dstn.safetensors, memonet.safetensors
manifests/000042.json     written last: a version exists once this does
verdicts/000042.json
champion.json
"""

import os
import re
from collections.abc import Iterable
from typing import Literal, TypeVar

import fsspec
import msgspec
from fsspec.implementations.local import LocalFileSystem
from xxhash import xxh3_128_hexdigest

from clickloop.config import Config
from clickloop.errors import ClickloopError
from clickloop.records import unreadable
from clickloop.verdict import Verdict
from trainer.manifest import Manifest, split_name

T = TypeVar("T")


class DamagedVersion(ClickloopError):
    """A version's files are missing, or are not what was written."""


class Pointer(msgspec.Struct):
    format: Literal[1]
    champion: str | None = None  # as in "dstn/42"
    predecessor: str | None = None
    judging: int | None = None

    def protected(self) -> set[int | None]:
        names = (self.champion, self.predecessor)
        return {self.judging, *(split_name(name)[1] for name in names if name)}


class Registry:
    """The trainer writes versions, and replay writes verdicts and the pointer."""

    def __init__(self, config: Config) -> None:
        self.url = config.registry or str(config.home / "registry")
        try:
            self._files, self._root = fsspec.url_to_fs(self.url)
        except (ImportError, ValueError) as error:
            raise ClickloopError(f"cannot open the registry {self.url}: {error}") from None

    def versions(self) -> list[int]:
        return self._numbers("manifests")

    def manifest(self, version: int) -> Manifest:
        path = f"manifests/{version:06}.json"
        try:
            return msgspec.json.decode(self._read(path), type=Manifest)
        except msgspec.ValidationError as error:
            raise unreadable(f"{self.url}/{path}", error) from None
        except msgspec.DecodeError as error:
            raise DamagedVersion(f"{self.url}/{path} is damaged: {error}") from None

    def manifests(self) -> list[Manifest]:
        """Every one that can be read, oldest first."""
        manifests = []
        for version in self.versions():
            try:
                manifests.append(self.manifest(version))
            except DamagedVersion:
                continue
        return manifests

    def weights(self, manifest: Manifest, model: str) -> bytes:
        path = f"versions/{manifest.version:06}/{model}.safetensors"
        try:
            data = self._read(path)
        except FileNotFoundError:
            raise DamagedVersion(f"{self.url}/{path} is missing") from None
        if xxh3_128_hexdigest(data) != manifest.checksums[model]:
            raise DamagedVersion(f"{self.url}/{path} does not match its checksum")
        return data

    def publish(self, manifest: Manifest, weights: Iterable[tuple[str, bytes]]) -> None:
        """Stores each model's safetensors, and fills in the manifest's checksums."""
        for model, data in weights:
            self._write(f"versions/{manifest.version:06}/{model}.safetensors", data)
            manifest.checksums[model] = xxh3_128_hexdigest(data)
        self._write_json(f"manifests/{manifest.version:06}.json", manifest)

    def prune(self, keep: int) -> None:
        """Deletes the weights of all but the newest and the protected. Manifests stay."""
        protected = self.pointer().protected()
        for version in self._numbers("versions")[:-keep]:
            if version not in protected:
                self._files.rm(f"{self._root}/versions/{version:06}", recursive=True)

    def judged(self) -> list[int]:
        return self._numbers("verdicts")

    def verdicts(self, version: int) -> list[Verdict]:
        return self._read_json(f"verdicts/{version:06}.json", list[Verdict], [])

    def record(self, version: int, verdicts: list[Verdict]) -> None:
        self._write_json(f"verdicts/{version:06}.json", verdicts)

    def pointer(self) -> Pointer:
        return self._read_json("champion.json", Pointer, Pointer(format=1))

    def point(self, pointer: Pointer) -> None:
        self._write_json("champion.json", pointer)

    def _numbers(self, folder: str) -> list[int]:
        self._files.invalidate_cache()
        try:
            paths = self._files.ls(f"{self._root}/{folder}", detail=False)
        except FileNotFoundError:
            return []
        matches = (re.search(r"/(\d+)(\.json|/)?$", path) for path in paths)
        return sorted(int(match[1]) for match in matches if match)

    def _read(self, path: str) -> bytes:
        data: bytes = self._files.cat_file(f"{self._root}/{path}")
        return data

    def _read_json(self, path: str, kind: type[T], default: T) -> T:
        try:
            return msgspec.json.decode(self._read(path), type=kind)
        except FileNotFoundError:
            return default
        except msgspec.DecodeError as error:
            raise unreadable(f"{self.url}/{path}", error) from None

    def _write_json(self, path: str, value: object) -> None:
        self._write(path, msgspec.json.format(msgspec.json.encode(value)))

    def _write(self, path: str, data: bytes) -> None:
        """A reader sees all of a file or none of it."""
        target = f"{self._root}/{path}"
        try:
            if not isinstance(self._files, LocalFileSystem):
                self._files.pipe_file(target, data)  # object stores replace whole objects
                return
            self._files.makedirs(target.rpartition("/")[0], exist_ok=True)
            with self._files.open(f"{target}.draft", "wb") as draft:
                draft.write(data)
                draft.flush()
                os.fsync(draft.fileno())
            self._files.mv(f"{target}.draft", target)
        except OSError as error:
            raise ClickloopError(f"cannot write {self.url}/{path}: {error}") from None
