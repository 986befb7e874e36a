"""Replay's estimates for real DSTN and MemoNet versions, against synthetic markets' truth."""

import copy
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.world import CONFIG, World
from serving.ranking import ModelScorer, rank
from simulator.auction_log import rebuild
from simulator.replay import Incumbent, Replay
from trainer.batch import Collator
from trainer.blueprint import Blueprint
from trainer.learner import Learner

_VERSIONS = (20_000, 30_000)  # requests learned by the champions, and by their successors
_PAIRS = {
    "successor": [("dstn/1", "dstn/2"), ("memonet/1", "memonet/2")],
    "other_model": [("dstn/2", "memonet/2"), ("memonet/1", "dstn/2")],
    "first_version": [("logged", "dstn/1"), ("logged", "memonet/1")],
}


def run(arguments: Namespace) -> dict[str, Any]:
    torch.set_num_threads(1)
    rows = [row for seed in range(2 if arguments.quick else 8) for row in _market(100 + seed)]
    result: dict[str, Any] = {"ratios": {}, "seconds_a_comparison": _mean(rows, "seconds")}
    for kind in _PAIRS:
        for kpi in ("rpm", "cy"):
            own = [row for row in rows if (row["kind"], row["kpi"]) == (kind, kpi)]
            result[f"{kind}_{kpi}"] = {
                "comparisons": len(own),
                "rms_error_in_points": round(_mean(own, "squared_error") ** 0.5, 2),
                "half_width_in_points": _mean(own, "half_width"),
                "covered": _mean(own, "covered"),
            }
    return result


def _mean(rows: list[dict[str, Any]], key: str) -> float:
    return round(float(np.mean([row[key] for row in rows])), 2)


def _market(seed: int) -> Iterator[dict[str, Any]]:
    world = World.make(seed, _VERSIONS[-1] + CONFIG.replay.requests)
    blueprint = Blueprint.of(CONFIG)
    collate = Collator(blueprint.fields, blueprint.contextual)
    unseen = world.between(_VERSIONS[-1], len(world.auctions))
    log = rebuild(unseen.auctions, blueprint.fields)
    sides: dict[str, Any] = {"logged": Incumbent(log)}
    for name in CONFIG.train.models:
        learner = Learner(name, blueprint, CONFIG.train, torch.device("cpu"))
        for start in range(0, _VERSIONS[-1], 80):
            pages = [auction.page for auction in world.auctions[start : start + 80]]
            learner.step(collate(pages).map(torch.from_numpy))
            if start + 80 in _VERSIONS:
                version = _VERSIONS.index(start + 80) + 1
                sides[f"{name}/{version}"] = ModelScorer(copy.deepcopy(learner.model))
    truth = {n: unseen.true_kpis(rank(CONFIG.auction, log.requests, s)) for n, s in sides.items()}
    replay = Replay(CONFIG.auction, log)
    for kind, pairs in _PAIRS.items():
        for champion, challenger in pairs:
            started = time.perf_counter()
            evidence = replay.compare(sides[champion], sides[challenger])
            for kpi in ("rpm", "cy"):
                true, delta = truth[challenger][kpi] / truth[champion][kpi] - 1, evidence.delta[kpi]
                print(
                    f"{challenger} against {champion}: {kpi} {delta}, truly {true:+.1%}",
                    file=sys.stderr,
                )
                yield {
                    "kind": kind,
                    "kpi": kpi,
                    "squared_error": (100 * (delta.value - true)) ** 2,
                    "half_width": 100 * (delta.high - delta.value),
                    "covered": delta.low <= true <= delta.high,
                    "seconds": time.perf_counter() - started,
                }
