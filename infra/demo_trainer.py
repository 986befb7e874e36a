"""The demo's trainer. It publishes one version with its embeddings out of place, as a faulty
export might, to show what replay makes of that.
"""

import time
from collections.abc import Iterable

import safetensors.numpy

from clickloop.config import Config
from clickloop.config_file import load_config
from infra.cli import main
from infra.commands.train import train
from simulator.synthetic.scoreboard import Scoreboard
from trainer.manifest import Manifest
from trainer.registry import Registry

_PATIENCE = 240.0  # seconds that the next version waits, lest it supersede the spoiled one


class _Spoiling(Registry):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._home = config.home

    def publish(self, manifest: Manifest, files: Iterable[tuple[str, bytes]]) -> None:
        board = Scoreboard.read(self._home)
        if not (board and board.spoiled == manifest.version):
            super().publish(manifest, files)
            return
        super().publish(manifest, ((name, _spoil(name, data)) for name, data in files))
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            if manifest.version in (self.pointer().judging, *self.judged()):
                return
            time.sleep(0.1)


def _spoil(name: str, data: bytes) -> bytes:
    tensors = safetensors.numpy.load(data) if name.endswith(".safetensors") else {}
    if "values/embeddings" not in tensors:
        return data
    tensors["values/embeddings"] = tensors["values/embeddings"][::-1].copy()
    return safetensors.numpy.save(tensors)


if __name__ == "__main__":
    main(lambda arguments: train(arguments, _Spoiling(load_config())))
