"""One pass with late labels: the defaults beside a tuned Vowpal Wabbit, and the papers' claims.

Each batch is scored by a model that has learned only the batches which ended a window before it.
"""

import itertools
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from benchmarks import peer_packages
from benchmarks.world import CONFIG, World
from clickloop.config import Config
from clickloop.config_file import load_config
from clickloop.records import Page
from stream.files.file_join import FileJoin
from stream.files.logs import Logs, SortedLogs
from trainer.accuracy import Accuracy, Scorecard
from trainer.batch import Batch, Collator
from trainer.blueprint import Blueprint
from trainer.derived import Counters
from trainer.learner import Learner

_EXAMPLES = Path(__file__).parents[1] / "examples"
_MODELS = {f"memonet_{n}": {"preset": "memonet", "codewords": 2**n} for n in (10, 15)}
_TUNED = {
    "CLICKLOOP_JOIN__HISTORY_AGE": "14d",
    "CLICKLOOP_TRAIN__DENSE_RATE": "0.01",
    "CLICKLOOP_TRAIN__EMBEDDING_RATE": "0.05",
}
_ON = {
    "ebnerd": ("dstn", "memonet"),
    "ebnerd_tuned": ("memonet",),
    "criteo": ("dstn", "memonet"),
    "market": ("dstn", "memonet", "dnn", "dstn_pooling", "dstn_self", "memonet_10", "memonet_15"),
}
_CLAIMS = {
    "dstn_interactive_over_self": ("dstn", "dstn_self"),
    "dstn_self_over_pooling": ("dstn_self", "dstn_pooling"),
    "dstn_pooling_over_dnn": ("dstn_pooling", "dnn"),
    "memonet_over_dnn": ("memonet", "dnn"),
    "codebook_32k_over_1k": ("memonet_15", "memonet_10"),
    "codebook_1m_over_32k": ("memonet", "memonet_15"),
}


@dataclass
class Stream:
    config: Config
    batches: list[Batch]
    order: list[tuple[bool, int]]  # whether to learn or else to score, and which batch

    @classmethod
    def of(cls, config: Config, pages: list[Page]) -> "Stream":
        runs, size = [[]], 0
        for page in pages:
            if size + len(page.labels) > config.train.batch and size:
                runs.append([])
                size = 0
            runs[-1].append(page)
            size += len(page.labels)
        delay = config.join.window if config.source.time else 0
        collate, counters = Collator(Blueprint.of(config, "dnn")), Counters(delay)
        batches = [collate(run, counters.derive(run)) for run in runs]
        order, learned = [], 0
        for number, run in enumerate(runs):
            while learned < number and runs[learned][-1].time < run[0].time - delay:
                order.append((True, learned))
                learned += 1
            if number >= len(runs) / 2:
                order.append((False, number))
        return cls(replace(config, models=_MODELS), batches, order)

    def scored(self, logits: np.ndarray) -> Accuracy:
        labels = [self.batches[number].labels for learn, number in self.order if not learn]
        (card := Scorecard()).add(logits, np.concatenate(labels))
        return card.accuracy()


def run(arguments: Namespace) -> dict[str, Any]:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    peer_packages.install("vowpalwabbit==9.11.9")
    seeds, result = range(1 if arguments.quick else 3), {"ratios": {}}
    for name, config, pages in _logs(arguments):
        stream = Stream.of(config, pages)
        figures = result[name] = {}
        for model in _ON[name]:
            figures[model] = _mean([_ours(stream, model, seed) for seed in seeds])
            print(name, model, figures[model], file=sys.stderr)
        figures["vowpal_wabbit"] = _vowpal_wabbit(stream, arguments.quick)
        print(name, "vowpal_wabbit", figures["vowpal_wabbit"], file=sys.stderr)
        aucs = {model: own["auc"] for model, own in figures.items()}
        for model in (model for model in config.train.models if model in aucs):
            result["ratios"][f"{name}_{model}"] = round(aucs[model] / aucs["vowpal_wabbit"], 4)
        if name == "market":
            result["auc_gains"] = {k: round(aucs[a] - aucs[b], 4) for k, (a, b) in _CLAIMS.items()}
            flipped = Stream.of(config, _flipped(pages))
            result["coin_flips"] = {m: _mean([_ours(flipped, m, 0)]) for m in config.train.models}
    return result


def _logs(arguments: Namespace) -> Iterator[tuple[str, Config, list[Page]]]:
    for name in (name for name in _ON if (arguments.only or "") in name):
        log, _, tuned = name.partition("_")
        if name == "market":
            world = World.make(0, 30_000 if arguments.quick else 100_000)
            yield name, CONFIG, [auction.page for auction in world.auctions]
        elif files := arguments.data and sorted(map(str, Path(arguments.data, log).glob("*"))):
            example = {"CLICKLOOP_CONFIG": str(_EXAMPLES / log / "clickloop.toml")}
            config = load_config(example | (_TUNED if tuned else {}))
            auctions = FileJoin(config, print).run(SortedLogs(config, Logs(files), print))
            yield name, config, [auction.page for auction in auctions]
        else:
            print(f"{name} is left out: give --data a folder that holds {log}/", file=sys.stderr)


def _flipped(pages: list[Page]) -> list[Page]:
    """The counters see these labels too, so one that knew a label early would score."""
    flip = np.random.default_rng(0).integers
    labels = (flip(2, size=len(page.labels), dtype=np.uint8).tobytes() for page in pages)
    return [msgspec.structs.replace(p, labels=own) for p, own in zip(pages, labels, strict=True)]


def _ours(stream: Stream, model: str, seed: int) -> Accuracy:
    settings, logits = replace(stream.config.train, seed=seed), []
    learner = Learner(Blueprint.of(stream.config, model), settings, torch.device("cpu"))
    for learn, number in stream.order:
        batch = stream.batches[number].map(torch.from_numpy)
        if learn:
            learner.step(batch)
        else:
            with torch.no_grad():
                logits.append(learner.model.click_logits(batch).numpy())
    return stream.scored(np.concatenate(logits))


def _mean(runs: list[Accuracy]) -> dict[str, Any]:
    names = ("auc", "log_loss", "calibration")
    return {n: round(float(np.mean([getattr(run, n) for run in runs])), 4) for n in names}


def _vowpal_wabbit(stream: Stream, quick: bool) -> dict[str, Any]:
    """The best of a grid, given each example's own ids, its derived ids and its slot."""
    from vowpalwabbit import Workspace

    rates = [f"-l {rate}" for rate in ((0.1, 0.5) if quick else (0.03, 0.1, 0.3, 1))]
    rates += [f"--ftrl --ftrl_alpha {a}" for a in ((0.03,) if quick else (0.003, 0.01, 0.03, 0.1))]
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "data").open("w") as file:
            for learn, number in stream.order:
                file.writelines(_lines(stream, stream.batches[number], learn))
        scored = np.concatenate(
            [[not learn] * len(stream.batches[n].real) for learn, n in stream.order]
        )
        for options in map(" ".join, itertools.product(rates, ("", "-q ::"))):
            files = f"-d {folder}/data -p {folder}/scores"
            Workspace(f"{files} -b 24 --loss_function logistic --quiet {options}").finish()
            results[options.strip()] = stream.scored(np.loadtxt(Path(folder, "scores"))[scored])
    best = max(results, key=lambda options: results[options].auc)
    return _mean([results[best]]) | {"options": best}


def _lines(stream: Stream, batch: Batch, labelled: bool) -> Iterator[str]:
    blueprint = Blueprint.of(stream.config, "dnn")
    words = []
    for bags, fields in (
        (batch.contexts, blueprint.fields.context),
        (batch.targets, blueprint.target_fields),
    ):
        words.append([""] * bags.size)
        for owner, id_ in zip((bags.bags // len(fields)).tolist(), bags.ids.tolist(), strict=True):
            words[-1][owner] += f" x{id_ & 0xFFFFFFFFFF:x}"
    for ad, page, slot, label in zip(words[1], batch.page, batch.slots, batch.labels, strict=True):
        yield f"{2 * label - 1 if labelled else ''} |{words[0][page]}{ad} slot{slot}\n"
