"""Runs every learner's step on a batch: at once on a CPU, and as one CUDA graph on a GPU."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from clickloop.config import TrainConfig
from clickloop.errors import ClickloopError
from trainer.batch import Batch
from trainer.learner import Learner
from trainer.padding import Padding

Logits = Callable[[], NDArray[np.float32]]
"""Waits for a step's logits, [learners, examples]. Call it before the step after next is begun."""


def choose_device(config: TrainConfig) -> torch.device:
    if config.device == "cuda" and not torch.cuda.is_available():
        raise ClickloopError('train.device is "cuda", but PyTorch finds no GPU: set it to "auto"')
    return torch.device("cuda" if config.device != "cpu" and torch.cuda.is_available() else "cpu")


def steps_on(device: torch.device, learners: Sequence[Learner]) -> Callable[[Batch], Logits]:
    return GraphSteps(learners) if device.type == "cuda" else EagerSteps(learners)


class EagerSteps:
    def __init__(self, learners: Sequence[Learner]) -> None:
        self._learners = learners

    def __call__(self, batch: Batch) -> Logits:
        batch = batch.map(torch.from_numpy)
        logits = torch.stack([learner.step(batch) for learner in self._learners])
        return logits.numpy


class _Transfer:
    """Pinned memory for one batch on its way in, and its logits on their way out."""

    def __init__(self, length: int, logits: torch.Tensor) -> None:
        self.batch = torch.empty(length, dtype=torch.int64, pin_memory=True)
        self.logits = torch.empty(logits.shape, pin_memory=True)
        self.done = torch.cuda.Event()


class GraphSteps:
    """A step is hundreds of small kernels, and launching them takes longer than running them.

    So batches are padded to fixed shapes, and each replays one captured graph. Two transfers take
    turns, so that the host packs the next batch while the GPU learns this one.
    """

    def __init__(self, learners: Sequence[Learner]) -> None:
        self._learners = learners
        self._streams = [torch.cuda.Stream() for _ in learners]
        self._padding = Padding(learners[0].model.blueprint)
        self.captures = 0

    def __call__(self, batch: Batch) -> Logits:
        if self._padding.grow_to(batch):
            self._capture()
        self._transfers.reverse()
        transfer = self._transfers[0]
        transfer.done.synchronize()
        self._padding.pack(batch, transfer.batch.numpy())
        self._input.copy_(transfer.batch, non_blocking=True)
        self._graph.replay()
        transfer.logits.copy_(self._output, non_blocking=True)
        transfer.done.record()

        def logits() -> NDArray[np.float32]:
            transfer.done.synchronize()
            return transfer.logits.numpy()[:, : batch.targets.size].copy()

        return logits

    def _capture(self) -> None:
        torch.cuda.synchronize()
        self._input = torch.zeros(self._padding.length, dtype=torch.int64, device="cuda")
        batch = self._padding.view(self._input)
        self._run(batch)  # compiles the kernels; with no real example, it changes no weight
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._output = self._run(batch)
        self._transfers = [_Transfer(self._padding.length, self._output) for _ in range(2)]
        self.captures += 1

    def _run(self, batch: Batch) -> torch.Tensor:
        """Each learner has a stream of its own, since none alone can fill the GPU."""
        main, logits = torch.cuda.current_stream(), []
        for learner, stream in zip(self._learners, self._streams, strict=True):
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                logits.append(learner.step(batch))
        for stream in self._streams:
            main.wait_stream(stream)
        return torch.stack(logits)
