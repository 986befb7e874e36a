"""Training and scoring in examples per CPU-second, beside peers, and through `clickloop train`."""

import statistics
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

import torch

from benchmarks import train_command
from benchmarks.shapes import PAPER_SHAPES, Shape
from benchmarks.train_peers import Contestant, fuxictr_din, plain
from benchmarks.world import CONFIG, World
from clickloop.config import TrainConfig
from trainer.batch import Collator
from trainer.blueprint import Blueprint
from trainer.learner import Learner
from trainer.lineup import Lineup

_PEERS = {"dstn": ("dstn_vs_fuxictr", fuxictr_din), "memonet": ("memonet_vs_plain", plain)}
_OTHER_SHAPES = {
    "dstn": [Shape(6, 4, embedding=32, history=5), Shape(40, 20, embedding=8, history=2)],
    "memonet": [Shape(8, 8, embedding=32), Shape(30, 30, embedding=4)],
}
_TURNS, _TURN = 20, 0.1  # for each contestant; seconds


def run(arguments: Namespace) -> dict[str, Any]:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    warnings.filterwarnings("ignore", "Sparse invariant")
    result: dict[str, Any] = {"ratios": {}}
    for model, (ratio, peer) in _PEERS.items():
        if (arguments.only or "") not in model:
            continue
        for shape in [PAPER_SHAPES[model], *([] if arguments.quick else _OTHER_SHAPES[model])]:
            blueprint = shape.blueprint(model)
            contestants = {"clickloop": _ours(blueprint), "peer": peer(blueprint)}
            for size in (256, 1024):
                name = (
                    f"{model}_{len(blueprint.all_fields)}_fields_of_{shape.embedding}_batch_{size}"
                )
                rates = result[name] = _race(shape, size, contestants)
                print(name, rates, file=sys.stderr)
                if shape is PAPER_SHAPES[model]:
                    result["ratios"][ratio + "_256" * (size == 256)] = rates["train_ratio"]
    if (arguments.only or "") in "publish":
        result["seconds_that_publishing_pauses_with_full_tables"] = _pause()
    if (arguments.only or "") in "command":
        result |= train_command.run(arguments.quick)
    return result


def _pause() -> float:
    lineup, pages = Lineup(CONFIG), [auction.page for auction in World.make(0, 3000).auctions]
    for start in range(0, len(pages), 64):
        scores = lineup.learn(pages[start : start + 64], start)
        lineup.level.add(scores.batch, scores.logits())
    for learner in lineup.learners.values():
        for table in learner.model.tables().values():
            rows = len(table.data)
            table.load_rows(torch.arange(rows), torch.full((rows, table.dim + 1), 0.01))
    started = time.monotonic()
    lineup.snapshot()
    return round(time.monotonic() - started, 2)


def _ours(blueprint: Blueprint) -> Contestant:
    learner = Learner(blueprint, TrainConfig(), torch.device("cpu"))
    return Contestant(lambda batch: batch.map(torch.from_numpy), learner.step, learner.model)


def _race(shape: Shape, size: int, contestants: dict[str, Contestant]) -> dict[str, float]:
    """The two take short turns, so that a shared host's changing pace falls on both."""
    step, collate = size // shape.ads, Collator(shape.blueprint())
    pages = shape.pages(2**15 // shape.ads)
    batches = [collate(pages[start : start + step]) for start in range(0, len(pages), step)]
    ready = {name: cycle(list(map(own.prepare, batches))) for name, own in contestants.items()}
    rates: dict[str, float] = {}
    for work in ("train", "score"):
        doers = {
            name: own.step if work == "train" else own.score for name, own in contestants.items()
        }
        with torch.set_grad_enabled(work == "train"):
            turns = [[_rate(doers[name], ready[name]) for name in doers] for _ in range(_TURNS)]
        for name, own in zip(doers, zip(*turns, strict=True), strict=True):
            rates[f"{work}_{name}"] = round(size * statistics.mean(own))
        rates[f"{work}_ratio"] = round(rates[f"{work}_clickloop"] / rates[f"{work}_peer"], 2)
    return rates


def _rate(work: Callable[[Any], object], batches: Iterator[Any]) -> float:
    work(next(batches))  # takes the caches back from the other
    started, done = time.process_time(), 0
    while time.process_time() - started < _TURN:
        work(next(batches))
        done += 1
    return done / (time.process_time() - started)
