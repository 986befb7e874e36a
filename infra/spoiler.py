"""Runs the demo's trainer, or its replay. One version is published with its embeddings out of
place, as a faulty export might be, to show what replay makes of that.
"""

import importlib
from argparse import Namespace

import safetensors.numpy

from clickloop.config import Config
from clickloop.config_file import load_config
from infra.cli import main
from simulator.synthetic.scoreboard import Scoreboard
from trainer.manifest import Files, Manifest
from trainer.registry import Registry


class _DemoRegistry(Registry):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._home = config.home

    def _unjudged(self) -> int | None:
        """The version to spoil, from when it is chosen until it has its verdicts."""
        spoiled = board.spoiled if (board := Scoreboard.read(self._home)) else None
        return None if spoiled in self.judged() else spoiled


class TrainersRegistry(_DemoRegistry):
    def publish(self, manifest: Manifest, files: Files) -> None:
        if manifest.version == self._unjudged():
            files = {name: [_spoil(name, b"".join(parts))] for name, parts in files.items()}
        super().publish(manifest, files)

    def prune(self, keep: int, days: int) -> None:
        if not self._unjudged():
            super().prune(keep, days)


class JudgesRegistry(_DemoRegistry):
    def versions(self) -> list[int]:
        """None after the spoiled one until it is judged, or a slow replay would pass over it."""
        versions, last = super().versions(), self._unjudged()
        return [version for version in versions if version <= (last or version)]


def _spoil(name: str, data: bytes) -> bytes:
    tensors = safetensors.numpy.load(data) if name.endswith(".safetensors") else {}
    if "values/embeddings" not in tensors:
        return data
    tensors["values/embeddings"] = tensors["values/embeddings"][::-1].copy()
    return safetensors.numpy.save(tensors)


def _run(arguments: Namespace) -> None:
    registry = {"train": TrainersRegistry, "replay": JudgesRegistry}[arguments.command]
    command = getattr(importlib.import_module(arguments.module), arguments.command)
    command(arguments, registry(load_config()))


if __name__ == "__main__":
    main(_run)
