"""Versions, their verdicts and the champion.

versions/000042/dstn.safetensors, ...
manifests/000042.json     written last: a version exists once this does
verdicts/000042.json
champion.json
orders.json
shares/                   what replay's consumers pass each other during a trial
"""

import contextlib

import msgspec
from xxhash import xxh3_128, xxh3_128_hexdigest

from clickloop.config import Config
from clickloop.duration import UNITS, wall_time
from clickloop.errors import ClickloopError, require
from clickloop.records import unreadable
from clickloop.verdict import Verdict
from trainer.folder import Folder
from trainer.manifest import Files, Manifest
from trainer.orders import Orders, Pointer, Rewind

_RECORDS = 5000  # versions whose manifests and verdicts outlive their files


class DamagedVersion(ClickloopError):
    """A version's files are missing, or are not what was written."""


class Registry:
    """The trainer writes versions, replay writes verdicts and the pointer, and the user orders."""

    def __init__(self, config: Config) -> None:
        self.folder = Folder(config.registry or str(config.home / "registry"))
        self.url = self.folder.url

    def versions(self) -> list[int]:
        return self.folder.numbers("manifests")

    def manifest(self, version: int) -> Manifest:
        path = f"manifests/{version:06}.json"
        if (data := self.folder.read(path)) is None:
            raise DamagedVersion(f"{self.url} has no version {version}")
        try:
            return msgspec.json.decode(data, type=Manifest)
        except msgspec.DecodeError as error:
            if "$.format" in str(error):
                raise unreadable(f"{self.url}/{path}", error) from None
            raise DamagedVersion(f"{self.url}/{path} is damaged: {error}") from None

    def manifests(self, after: int = 0) -> list[Manifest]:
        """Every one that can be read, oldest first."""
        manifests = []
        for version in self.versions():
            if version > after:
                with contextlib.suppress(DamagedVersion):
                    manifests.append(self.manifest(version))
        return manifests

    def find(self, given: str) -> tuple[str, Manifest]:
        """A model's full name and manifest, from "dstn/42", "champion", or 42 for its model's."""
        champion = self.pointer().champion
        require(given != "champion" or bool(champion), f"{self.url} has no champion yet")
        model, _, number = (champion if champion and given == "champion" else given).rpartition("/")
        require(number.isdecimal(), f"{given!r} is not a model such as dstn/42, 42 or champion")
        manifest = self.manifest(int(number))
        names, usual = manifest.names(), (champion or "").partition("/")[0]
        name = f"{model or usual}/{manifest.version}"
        require(name in names or not model, f"there is no {name}, only {' and '.join(names)}")
        if manifest.version not in (kept := self.kept()):
            raise DamagedVersion(
                f"version {manifest.version} has been deleted; kept: {', '.join(map(str, kept))}"
            )
        return name if name in names else names[0], manifest

    def kept(self) -> list[int]:
        """The versions whose files have not been pruned."""
        return sorted({*self.folder.numbers("versions")} & {*self.versions()})

    def file(self, manifest: Manifest, name: str) -> bytes:
        path = f"versions/{manifest.version:06}/{name}"
        if (data := self.folder.read(path)) is None:
            raise DamagedVersion(f"{self.url}/{path} is missing")
        if xxh3_128_hexdigest(data) != manifest.checksums.get(name):
            raise DamagedVersion(f"{self.url}/{path} does not match its checksum")
        return data

    def publish(self, manifest: Manifest, files: Files) -> None:
        """Stores a version's files, and fills in the manifest's checksums."""
        path = f"manifests/{manifest.version:06}.json"
        taken = f"another trainer has published version {manifest.version} in {self.url}"
        require(self.folder.read(path) is None, taken)
        for name, parts in files.items():
            self.folder.write(f"versions/{manifest.version:06}/{name}", *parts)
            digest = xxh3_128()
            for part in parts:
                digest.update(part)
            manifest.checksums[name] = digest.hexdigest()
        require(self.folder.create(path, _json(manifest)), taken)

    def prune(self, keep: int, days: int) -> None:
        """Deletes the files of all but the newest, the protected, and each recent day's first."""
        orders, today = self.orders(), wall_time() // UNITS["d"]
        protected = self.pointer().protected() | {r.version for r in orders.rewinds[-1:]}
        kept_days = set()
        for version in self.folder.numbers("versions")[:-keep]:
            with contextlib.suppress(DamagedVersion):
                day = self.manifest(version).published // UNITS["d"]
                if day > today - days and day not in kept_days:
                    kept_days.add(day)
                    continue
            if version not in protected:
                self.folder.delete(f"versions/{version:06}")
        for version in set(self.versions()[:-_RECORDS]).difference(self.folder.numbers("versions")):
            self.folder.delete(f"manifests/{version:06}.json")
            self.folder.delete(f"verdicts/{version:06}.json")

    def judged(self) -> list[int]:
        return self.folder.numbers("verdicts")

    def verdicts(self, version: int) -> list[Verdict]:
        return self._read_json(f"verdicts/{version:06}.json", list[Verdict], [])

    def record(self, version: int, verdicts: list[Verdict]) -> None:
        self.folder.write(f"verdicts/{version:06}.json", _json(verdicts))

    def pointer(self) -> Pointer:
        pointer = self._read_json("champion.json", Pointer, Pointer(format=1))
        pointer.obey(self.orders())
        return pointer

    def point(self, pointer: Pointer) -> None:
        self.folder.write("champion.json", _json(pointer))
        if pointer.obeyed < self.orders().serial:  # an order came in between
            self.point(self.pointer())

    def orders(self) -> Orders:
        return self._read_json("orders.json", Orders, Orders(format=1))

    def order(self, champion: str | None, pinned: bool, rewind: Rewind | None = None) -> None:
        old = self.orders()
        rewinds = old.rewinds + ([rewind] if rewind else [])
        self.folder.write(
            "orders.json", _json(Orders(1, old.serial + 1, champion, pinned, rewinds))
        )
        self.point(self.pointer())

    def _read_json[T](self, path: str, kind: type[T], default: T) -> T:
        try:
            data = self.folder.read(path)
            return default if data is None else msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError as error:
            raise unreadable(f"{self.url}/{path}", error) from None


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value))
