"""Checks the CUDA path against the CPU, and times it against eager PyTorch on the same GPU."""

import sys
import tempfile
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.shapes import PAPER_SHAPES, RandomPage, Shape
from benchmarks.train_peers import plain
from benchmarks.world import CONFIG, World
from clickloop.config import TrainConfig
from clickloop.errors import ClickloopError
from clickloop.records import Page
from trainer.batch import Batch, Collator
from trainer.learner import Learner
from trainer.manifest import Cursor
from trainer.registry import Registry
from trainer.steps import EagerSteps, GraphSteps
from trainer.training import Training

_CUDA, _CPU = torch.device("cuda"), torch.device("cpu")
_TOLERANCE = 1e-3  # in the mean logit
_VARIANTS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("lr", "deepfm", "dcn", "masknet", "dstn_pooling", "dstn_self")},
    "third_order": {"preset": "memonet", "orders": (2, 3)},
    "amr_las": {"preset": "memonet", "restoring": "amr", "shrinking": "las"},
}
_OTHER_SHAPES = {"dstn": Shape(6, 4, embedding=32, history=5), "memonet": Shape(8, 8, embedding=32)}


def run(arguments: Namespace) -> dict[str, Any]:
    if not torch.cuda.is_available():
        raise ClickloopError("PyTorch finds no GPU")
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Sparse invariant")
    result: dict[str, Any] = {"gpu": torch.cuda.get_device_name(), "ratios": {}}
    only, sizes = arguments.only or "", (4096,) if arguments.quick else (256, 1024, 4096)
    if only in "check":
        shapes = dict.fromkeys(_VARIANTS, Shape(3, 3, history=2)) | PAPER_SHAPES
        result["logit_gaps_to_cpu"] = {name: _check(name, own) for name, own in shapes.items()}
    for model in (model for model in PAPER_SHAPES if only in model):
        for shape in (PAPER_SHAPES[model], _OTHER_SHAPES[model])[: 1 if arguments.quick else 2]:
            pages, fields = shape.pages(2**13), shape.context_fields + shape.ad_fields
            for size in sizes:
                name = f"{model}_{fields}_fields_of_{shape.embedding}_batch_{size}"
                rates = result[name] = _race(model, shape, pages, size)
                eager = max(rates["eager_sparse"], rates["eager_dense"])
                result["ratios"][name] = round(rates["clickloop"] / eager, 2)
                print(name, rates, file=sys.stderr)
    if only in "loop":
        joined = [a.page for a in World.make(0, 20_000 if arguments.quick else 100_000).auctions]
        for size in sizes:
            _loop(joined[:3000], size)  # compiles the kernels
            result[f"loop_batch_{size}"] = _loop(joined, size)
    return result


def _learner(model: str, shape: Shape, device: torch.device) -> Learner:
    return Learner(shape.blueprint(model, **_VARIANTS.get(model, {})), TrainConfig(), device)


def _check(model: str, shape: Shape) -> float:
    """Both learn the same batches, which grow, so that the graph is captured several times.

    Rounding can tip a ReLU, after which two runs drift apart, so each step starts them level.
    """
    ours, theirs = (_learner(model, shape, device) for device in (_CUDA, _CPU))
    on_gpu, on_cpu = GraphSteps([ours]), EagerSteps([theirs])
    collate, pages, gaps = Collator(shape.blueprint()), shape.pages(1000), []
    for step in range(8):
        ours.load(theirs.tensors())
        batch = collate(pages[100 * step : 100 * step + 20 + 10 * step])
        gaps += [np.abs(on_cpu(batch)() - on_gpu(batch)()).mean() for _ in ("before", "after")]
    if not np.max(gaps) < _TOLERANCE:
        raise ClickloopError(f"{model}'s logits differ between CUDA and CPU by {np.max(gaps):.4f}")
    return float(f"{max(gaps):.1e}")


def _race(model: str, shape: Shape, pages: list[RandomPage], size: int) -> dict[str, int]:
    """Examples a second. Each system's batches start in the host's memory."""
    step, collate = size // shape.ads, Collator(shape.blueprint())
    batches = [collate(pages[start : start + step]) for start in range(0, len(pages), step)]
    steps, waiting = GraphSteps([_learner(model, shape, _CUDA)]), []

    def ours(batch: Batch) -> None:
        waiting.append(steps(batch))
        if len(waiting) > 1:
            waiting.pop(0)()  # the last step's logits, as the trainer fetches them

    rates = {"clickloop": size * _rate(ours, batches)}
    for name in ("sparse", "dense"):
        peer = plain(shape.blueprint(model), "cuda", name == "sparse")
        rates[f"eager_{name}"] = size * _rate(peer.step, list(map(peer.prepare, batches)))
    return {name: round(rate) for name, rate in rates.items()}


def _rate(step: Callable[[Any], object], batches: Sequence[Any]) -> float:
    for seconds in (0, 1):  # the first round warms up
        started, done = time.perf_counter(), 0
        while not done or time.perf_counter() - started < seconds:
            for batch in batches:
                step(batch)
            done += len(batches)
        torch.cuda.synchronize()
    return done / (time.perf_counter() - started)


def _loop(pages: list[Page], size: int) -> dict[str, float]:
    """Both default models, from joined pages to published versions."""
    with tempfile.TemporaryDirectory() as home:
        config = replace(CONFIG, home=Path(home), train=TrainConfig(device="cuda", batch=size))
        training = Training(config, Registry(config))
        started = time.perf_counter()
        for number, page in enumerate(pages, 1):
            training.add(page, 0, Cursor(0, number, 0))
        training.finish()
        rate = training.examples / (time.perf_counter() - started)
    assert training.newest
    aucs = {f"{name}_auc": round(own.auc or 0, 4) for name, own in training.newest.accuracy.items()}
    return {"examples_a_second": round(rate), "versions": training.newest.version, **aucs}
