"""How much of the bare step's rate `clickloop train` keeps, from files and from Kafka.

The command runs on a small log and on a large one, and the difference leaves its start out.
"""

import contextlib
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.accuracy import Stream
from benchmarks.join import Rig
from clickloop.config_file import load_config
from stream.files.file_join import FileJoin
from stream.files.logs import Logs, SortedLogs
from trainer.blueprint import Blueprint
from trainer.learner import Learner

_COLUMNS = [f"n{n}" for n in range(13)], [f"c{n}" for n in range(25)]


def run(quick: bool) -> dict[str, Any]:
    result = {}
    for name, write, large in (("market", _market, 60_000), ("wide_table", _wide_table, 80_000)):
        with contextlib.ExitStack() as cleanup:
            rig, costs = Rig(cleanup), []
            for size in (2000, large // 3 if quick else large):
                folder = rig.folder / str(size)
                env = rig.env | {"CLICKLOOP_CONFIG": str(folder / "clickloop.toml")}
                logs = write(folder, size, rig.env)
                costs.append(_costs(rig, env | _names(size), logs))
            examples, *seconds = (after - before for before, after in zip(*costs, strict=True))
            bare = _bare_rate(env, logs)
        figures = result[f"command_{name}"] = {"bare_step": round(bare)}
        for source, spent in zip(("files", "kafka"), seconds, strict=True):
            figures[source] = round(examples / spent)
            figures[f"{source}_share"] = round(examples / spent / bare, 2)
        figures["cpu_seconds_on_the_small_log"] = round(costs[0][1], 1)
        print(name, figures, file=sys.stderr)
    return result


def _names(size: int) -> dict[str, str]:
    return {
        f"CLICKLOOP_KAFKA__{key}": f"{key}{size}" for key in ("PREFIX", "IMPRESSIONS", "CLICKS")
    }


def _clickloop(env: dict[str, str], *arguments: str) -> tuple[bytes, float]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "infra", *arguments]
    output = subprocess.run(command, env=env, check=True, capture_output=True).stdout
    return output, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _market(folder: Path, pages: int, env: dict[str, str]) -> Logs:
    _clickloop(env, "market", f"--requests={pages}", f"--out={folder}")
    return Logs([str(folder / "impressions.jsonl")], [str(folder / "clicks.jsonl")])


def _wide_table(folder: Path, rows: int, _: object) -> Logs:
    """In the shape of Criteo's: a row for each example, with 39 fields."""
    folder.mkdir()
    random, (numbers, categories) = np.random.default_rng(0), _COLUMNS
    kinds = [f'{n} = "number"' for n in numbers] + [f'{n} = "category"' for n in categories]
    settings = ["[source]", 'request_id = ""', 'time = ""', "[features.ad]", *kinds]
    (folder / "clickloop.toml").write_text("\n".join(settings))
    cells = random.zipf(1.2, (rows, 40)) % 10 ** (1 + np.arange(40) % 6)
    cells[:, 0] = random.random(rows) < 0.25
    header = ",".join(["clicked", "ad_id", *numbers, *categories])
    np.savetxt(folder / "log.csv", cells, "%d", ",", header=header, comments="")
    return Logs([str(folder / "log.csv")])


def _costs(rig: Rig, env: dict[str, str], logs: Logs) -> tuple[int, float, float]:
    """The examples, and the CPU-seconds that they took from files and from Kafka."""
    files = [*logs.impressions, *(f"--clicks={path}" for path in logs.clicks)]
    registry = Path(logs.impressions[0]).parent
    output, from_files = _clickloop(
        env | {"CLICKLOOP_REGISTRY": f"{registry}/a"}, "train", *files, "--json"
    )
    _clickloop(env, "feed", *files)
    worker, examples = rig.worker(env), json.loads(output)["examples"]
    rig.wait(worker, lambda: rig.metric(worker, "examples_total") == examples)
    worker.stop()
    _, from_kafka = _clickloop(env | {"CLICKLOOP_REGISTRY": f"{registry}/b"}, "train", "--drain")
    return examples, from_files, from_kafka


def _bare_rate(env: dict[str, str], logs: Logs) -> float:
    config = load_config(env)
    pages = [a.page for a in FileJoin(config, print).run(SortedLogs(config, logs, print))]
    batches = [batch.map(torch.from_numpy) for batch in Stream.of(config, pages).batches]
    cpu = torch.device("cpu")
    learners = [Learner(Blueprint.of(config, n), config.train, cpu) for n in config.train.models]
    started = time.process_time()
    for batch in batches:
        for learner in learners:
            learner.step(batch)
    return sum(len(page.labels) for page in pages) / (time.process_time() - started)
