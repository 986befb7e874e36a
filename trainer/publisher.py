"""Writes versions on a thread of their own, so that learning pauses only to copy the weights."""

import contextlib
import logging
import time
from collections.abc import Buffer, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from clickloop.config import TrainConfig
from trainer import metrics
from trainer.distributed.ranks import Ranks
from trainer.folder import Unreachable
from trainer.manifest import Files, Manifest
from trainer.registry import Registry

_PATIENCE = 300.0  # seconds, with an object store that does not answer

_log = logging.getLogger("clickloop")


class Publisher:
    def __init__(self, config: TrainConfig, registry: Registry, ranks: Ranks) -> None:
        self._writes = ranks.first
        self._config = config
        self._registry = registry
        self._thread = ThreadPoolExecutor(1, "publisher")
        self._writing: Future[None] | None = None
        self.last_version = max(ranks.from_first(registry.versions, list[int]), default=0)
        self.live = False  # if so, a slow registry gets fewer versions, and holds nothing up
        self.on_version: Callable[[Manifest], None] | None = None

    @property
    def postpones(self) -> bool:
        """Whether the next version should wait. Raises what the last write raised."""
        if self._writing and self._writing.done():
            self.wait()
        return self.live and self._writing is not None

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def start(self, manifest: Manifest, files: Files) -> None:
        self.wait()
        self.last_version = manifest.version
        if self._writes:
            self._writing = self._thread.submit(self._write, manifest, dict(files))

    def _write(self, manifest: Manifest, files: dict[str, Sequence[Buffer]]) -> None:
        started = time.monotonic()
        while True:
            try:
                self._registry.publish(manifest, files)
                break
            except Unreachable as error:
                if not self.live or time.monotonic() - started > _PATIENCE:
                    raise
                _log.warning("trying again: %s", error)
                time.sleep(_PATIENCE / 60)
        files.clear()
        with contextlib.suppress(Unreachable):  # the next version's pruning will do
            self._registry.prune(self._config.keep, self._config.keep_days)
        metrics.published(manifest, time.monotonic() - started)
        aucs = (f"{m} {a.auc:.4f}" for m, a in manifest.accuracy.items() if a.auc is not None)
        _log.info(
            "version %d: %s examples; AUC %s",
            *(manifest.version, f"{manifest.examples:,}", ", ".join(aucs) or "needs clicks"),
        )
        if self.on_version:
            self.on_version(manifest)
