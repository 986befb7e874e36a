"""The models in use, kept in step with the registry."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from clickloop.config import Config
from clickloop.errors import ClickloopError, require
from clickloop.features import Fields
from serving.page_scorer import PageScorer
from serving.slate import Hashers
from trainer.derived import Counters
from trainer.folder import Unreachable
from trainer.manifest import COUNTERS, Manifest, split_name
from trainer.models import load
from trainer.registry import Registry

_RETRY = 3.0  # seconds until a version that was refused is read again

_log = logging.getLogger("clickloop")


class Roster(NamedTuple):
    """A request reads one of these throughout, so a swap never reaches it halfway."""

    counters: Counters
    counters_of: Manifest | None = None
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
        self._faults: list[str] = []
        self.hashers = Hashers(Fields.of(config.features))  # as the join has them
        self.roster = Roster(Counters(0, rows=8))

    def refresh(self) -> None:
        old, self._faults = self.roster, []
        try:
            new = self._next(old)
        except ClickloopError as error:
            new = old._replace(fault=str(error))
        if new.fault and new.fault != old.fault:
            _log.warning("%s; %s serves", new.fault, _name(new.champion) or "no model")
        for role in ("champion", "canary"):
            if (name := _name(getattr(new, role))) != _name(getattr(old, role)):
                _log.info("%s: %s", role, name or "none")
        self.roster = new

    def _next(self, old: Roster) -> Roster:
        pointer = self._registry.pointer()
        wanted = pointer.champion or self._stand_in()
        require(bool(wanted or not old.crowned), f"{self._registry.url} has lost its champion")
        champion = self._scorer(wanted)
        if wanted and not champion:
            champion = old.champion or self._scorer(pointer.predecessor)
        trying = pointer.canary and pointer.canary_until > time.time() * 1000
        canary = self._scorer(pointer.canary) if trying else None
        counters, fault = self._counters(old), next(iter(self._faults), "")
        crowned = bool(pointer.champion)
        return Roster(*counters, champion, crowned, canary, pointer.canary_until, fault)

    def _live(self) -> Iterator[Manifest]:
        """Newest first, without those that are rolled back, unreadable or still being written."""
        orders = self._registry.orders()
        for version in self._registry.folder.numbers("versions")[::-1]:
            try:
                manifest = self._registry.manifest(version)
            except Unreachable:
                raise
            except ClickloopError:
                continue
            if not orders.abandons(manifest):
                yield manifest

    def _stand_in(self) -> str | None:
        for manifest in self._live():
            verdicts = self._registry.verdicts(manifest.version)
            rejected = {verdict.model for verdict in verdicts if verdict.verdict == "reject"}
            if names := [name for name in manifest.names() if name not in rejected]:
                return names[0]
        return None

    def _scorer(self, name: str | None) -> PageScorer | None:
        return None if name is None else self._try(name, partial(self._load, name))

    def _load(self, name: str) -> PageScorer:
        model, version = split_name(name)
        manifest = self._registry.manifest(version)
        held = [scorer for scorer in (self.roster.champion, self.roster.canary) if scorer]
        for scorer in held:  # a registry that was made anew uses the same names again
            if (scorer.name, scorer.published) == (name, manifest.published):
                return scorer
        known = [self.hashers, *(scorer.hashers for scorer in held)]
        return PageScorer(name, load(self._registry, manifest, model), manifest.published, known)

    def _counters(self, old: Roster) -> tuple[Counters, Manifest | None]:
        """The newest version's, whichever is champion."""
        for manifest in self._live():
            if old.counters_of and manifest.published == old.counters_of.published:
                break
            if COUNTERS in manifest.checksums:
                name = f"the counters of version {manifest.version}"
                if counters := self._try(name, partial(self._load_counters, manifest)):
                    return counters, manifest
        return old.counters, old.counters_of

    def _load_counters(self, manifest: Manifest) -> Counters:
        counters = Counters.read(self._registry.file(manifest, COUNTERS), 0)
        counters.count_all()
        return counters

    def _try[T](self, name: str, read: Callable[[], T]) -> T | None:
        now = time.monotonic()
        self._refused = {key: own for key, own in self._refused.items() if now < own[0] + _RETRY}
        if name not in self._refused:
            try:
                return read()
            except Unreachable:
                raise
            except Exception as error:  # whatever is wrong with it, the others must serve on
                self._refused[name] = now, f"cannot load {name}: {error}"
        self._faults.append(self._refused[name][1])
        return None


def _name(scorer: PageScorer | None) -> str | None:
    return scorer.name if scorer else None
