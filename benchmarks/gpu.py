"""Checks the CUDA path against the CPU, and times it against eager PyTorch on the same GPU."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from benchmarks.shapes import PAPER_SHAPES, RandomPage, Shape
from clickloop.config import TrainConfig
from clickloop.errors import ClickloopError
from trainer.batch import Batch, Collator
from trainer.learner import Learner
from trainer.steps import EagerSteps, GraphSteps, Logits

_CUDA, _CPU = torch.device("cuda"), torch.device("cpu")
_TOLERANCE = 0.01  # in the mean logit, since rounding differences grow with each step
_VARIANTS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("lr", "deepfm", "dcn", "masknet", "dstn_pooling", "dstn_self")},
    "third_order": {"preset": "memonet", "orders": (2, 3)},
    "amr_las": {"preset": "memonet", "restoring": "amr", "shrinking": "las"},
}

Steps = Callable[[Batch], Logits]


def run(arguments: Namespace) -> dict[str, Any]:
    if not torch.cuda.is_available():
        raise ClickloopError("PyTorch finds no GPU")
    torch.set_num_threads(1)
    result: dict[str, Any] = {"gpu": torch.cuda.get_device_name(), "ratios": {}}
    small = Shape(3, 3, history=2)
    result["logit_gaps_to_cpu"] = {n: _check(n, small, small.pages(8000)) for n in _VARIANTS}
    for model, shape in PAPER_SHAPES.items():
        if arguments.only and arguments.only not in model:
            continue
        pages = shape.pages(2**15)
        figures = result[model] = {"logit_gap_to_cpu": _check(model, shape, pages)}
        for size in (4096,) if arguments.quick else (256, 1024, 4096, 16_384):
            runs = _runs(shape, pages, size)
            collate = Collator(shape.blueprint())
            batches = [collate(run) for run in runs]
            ours, plain = (_learner(model, shape, _CUDA) for _ in range(2))
            for table in plain.model.tables().values():
                table.backend = "plain"
            graph = GraphSteps([ours])
            rates = figures[f"batch_{size}"] = {
                "eager": _rate(EagerSteps([plain], _CUDA), batches, lambda batch: batch),
                "clickloop": _rate(graph, batches, lambda batch: batch),
                "clickloop_from_pages": _rate(graph, runs, collate),
            }
            result["ratios"][f"{model}_{size}"] = round(rates["clickloop"] / rates["eager"], 2)
            print(model, size, rates, file=sys.stderr)
    return result


def _learner(model: str, shape: Shape, device: torch.device) -> Learner:
    return Learner(shape.blueprint(model, **_VARIANTS.get(model, {})), TrainConfig(), device)


def _runs(shape: Shape, pages: list[RandomPage], size: int) -> list[list[RandomPage]]:
    step = size // shape.ads
    return [pages[start : start + step] for start in range(0, len(pages), step)][:64]


def _check(model: str, shape: Shape, pages: list[RandomPage]) -> float:
    """Both learn the same batches, which grow, so that the graph is captured several times."""
    on_cpu = EagerSteps([_learner(model, shape, _CPU)], _CPU)
    on_gpu = GraphSteps([_learner(model, shape, _CUDA)])
    collate, gaps = Collator(shape.blueprint()), []
    for step in range(40):
        batch = collate(pages[200 * step : 200 * step + 20 + 3 * step])
        gaps.append(np.abs(on_cpu(batch)() - on_gpu(batch)()).mean())
    if not max(gaps) < _TOLERANCE:
        raise ClickloopError(f"{model}'s logits differ between CUDA and CPU by {max(gaps):.4f}")
    return float(max(gaps))


def _rate(steps: Steps, items: Sequence[Any], collate: Callable[[Any], Batch]) -> int:
    """Examples a second, with each step's logits fetched during the next, as the trainer does."""
    for seconds in (0, 1):  # the first round warms up
        started, examples, last = time.perf_counter(), 0, None
        while not examples or time.perf_counter() - started < seconds:
            for item in items:
                logits = steps(batch := collate(item))
                if last:
                    last()
                last, examples = logits, examples + batch.targets.size
        torch.cuda.synchronize()
    return round(examples / (time.perf_counter() - started))
