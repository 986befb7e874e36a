"""The models in use, kept in step with the registry."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import safetensors.numpy

from clickloop.config import Config
from clickloop.errors import ClickloopError
from clickloop.features import Fields
from serving.page_scorer import Hashers, PageScorer
from trainer.derived import Counters
from trainer.folder import Unreachable
from trainer.manifest import COUNTERS, split_name
from trainer.models import load
from trainer.registry import DamagedVersion, Registry

T = TypeVar("T")

_RETRY = 3.0  # seconds until a version that was refused is read again

_log = logging.getLogger("clickloop")


class Roster(NamedTuple):
    """A request reads one of these throughout, so a swap never reaches it halfway."""

    counters: Counters
    counters_version: int = 0
    champion: PageScorer | None = None
    crowned: bool = False  # if not, the newest version that was not rejected stands in
    canary: PageScorer | None = None
    canary_until: int = 0
    fault: str = ""  # why the registry's choice is not what serves


class Swapper:
    """`refresh` may run on one thread while others read `roster`."""

    def __init__(self, config: Config) -> None:
        self._registry = Registry(config)
        self._refused: dict[str, tuple[float, str]] = {}  # when, and why
        self.hashers = Hashers(Fields.of(config.features))  # as the join has them
        self.roster = Roster(Counters(0, rows=8))

    def refresh(self) -> None:
        old = self.roster
        try:
            new = self._next(old)
        except ClickloopError as error:
            new = old._replace(fault=str(error))
        if new.fault and new.fault != old.fault:
            _log.warning("%s; %s", new.fault, f"{_name(new.champion) or 'no model'} serves")
        for role in ("champion", "canary"):
            if (name := _name(getattr(new, role))) != _name(getattr(old, role)):
                _log.info("%s: %s", role, name or "none")
        self.roster = new

    def _next(self, old: Roster) -> Roster:
        pointer, versions = self._registry.pointer(), self._live_versions()
        wanted = pointer.champion or self._stand_in(versions)
        champion = self._scorer(wanted)
        fault = self._refused[wanted][1] if wanted and not champion else ""
        if fault:
            champion = old.champion or self._scorer(pointer.predecessor)
        trying = pointer.canary and pointer.canary_until > time.time() * 1000
        canary = self._scorer(pointer.canary) if trying else None
        counters = self._counters(old, versions)
        self._refused = dict(list(self._refused.items())[-100:])
        crowned = bool(pointer.champion)
        return Roster(*counters, champion, crowned, canary, pointer.canary_until, fault)

    def _live_versions(self) -> list[int]:
        """Newest first. The newest may be still being written."""
        return self._registry.folder.numbers("versions")[::-1]

    def _stand_in(self, versions: list[int]) -> str | None:
        registry, orders = self._registry, self._registry.orders()
        for version in versions:
            try:
                manifest = registry.manifest(version)
            except DamagedVersion:
                continue
            rejected = {v.model for v in registry.verdicts(version) if v.verdict == "reject"}
            for name in manifest.names() * (not orders.abandons(manifest)):
                if name not in rejected:
                    return name
        return None

    def _scorer(self, name: str | None) -> PageScorer | None:
        if name is None:
            return None
        held = [scorer for scorer in (self.roster.champion, self.roster.canary) if scorer]
        model, version = split_name(name)
        known = [self.hashers, *(scorer.hashers for scorer in held)]

        def read() -> PageScorer:
            manifest = self._registry.manifest(version)
            return PageScorer(name, load(self._registry, manifest, model), known)

        return next((scorer for scorer in held if scorer.name == name), None) or self._try(
            name, read
        )

    def _counters(self, old: Roster, versions: list[int]) -> tuple[Counters, int]:
        """The newest version's, whichever is champion, unless a rollback has abandoned it."""
        registry, orders = self._registry, self._registry.orders()
        for version in versions:
            try:
                manifest = registry.manifest(version)
            except DamagedVersion:
                continue
            if orders.abandons(manifest) or COUNTERS not in manifest.checksums:
                continue
            if version == old.counters_version:
                break

            def read() -> Counters:
                counters = Counters(0)
                counters.load(safetensors.numpy.load(registry.file(manifest, COUNTERS)))  # noqa: B023
                counters.count_all()
                return counters

            if counters := self._try(f"the counters of version {version}", read):
                return counters, version
        return old.counters, old.counters_version

    def _try(self, name: str, read: Callable[[], T]) -> T | None:
        if time.monotonic() < self._refused.get(name, (-_RETRY, ""))[0] + _RETRY:
            return None
        try:
            return read()
        except Unreachable:
            raise
        except (ClickloopError, KeyError, RuntimeError, MemoryError) as error:
            self._refused[name] = time.monotonic(), f"cannot load {name}: {error}"
            return None


def _name(scorer: PageScorer | None) -> str | None:
    return scorer.name if scorer else None
