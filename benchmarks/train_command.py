"""How much of the bare step's rate `clickloop train` keeps, from files and from Kafka.

The command runs on a small log and on a large one, and the difference leaves its start out. Its
imports are left out beforehand, as their time varies by more than what is being measured.
"""

import contextlib
import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import torch

from benchmarks.accuracy import Stream
from benchmarks.join import Rig
from clickloop.config_file import load_config
from stream.files.file_join import FileJoin
from stream.files.logs import Logs, SortedLogs
from trainer.blueprint import Blueprint
from trainer.learner import Learner

_COLUMNS = [f"n{n}" for n in range(13)], [f"c{n}" for n in range(25)]
_IMPORTED = """import time, infra.cli, infra.commands.train, trainer.sources
print(time.process_time(), flush=True)
infra.cli.main()"""


class _Cost(NamedTuple):
    seconds: float  # of the CPU
    bare: float  # examples that the bare step learns in so long


class _BareStep:
    """Runs beside a command on one core, so that a shared host's changing pace falls on both."""

    def __init__(self, env: dict[str, str], logs: Logs) -> None:
        config, cpu = load_config(env), torch.device("cpu")
        pages = [a.page for a in FileJoin(config, print).run(SortedLogs(config, logs, print))]
        self._batches = cycle([b.map(torch.from_numpy) for b in Stream.of(config, pages).batches])
        blueprints = [Blueprint.of(config, name) for name in config.train.models]
        self._learners = [Learner(own, config.train, cpu) for own in blueprints]
        self._step()  # compiles the kernels

    def _step(self) -> int:
        batch = next(self._batches)
        for learner in self._learners:
            learner.step(batch)
        return len(batch.labels)

    def beside(self, env: dict[str, str], *arguments: str) -> tuple[bytes, _Cost]:
        cores, examples = os.sched_getaffinity(0), 0
        os.sched_setaffinity(0, {min(cores)})
        before, program = _spent(), [sys.executable, "-c", _IMPORTED, *arguments]
        process = subprocess.Popen(program, 0, env=env, stdout=PIPE, stderr=PIPE)
        assert process.stdout
        before += float(process.stdout.readline())
        with ThreadPoolExecutor() as pool:
            started, command = time.thread_time(), pool.submit(process.communicate)
            while not command.done():
                examples += self._step()
        os.sched_setaffinity(0, cores)
        (output, errors), seconds = command.result(), _spent() - before
        assert not process.returncode, errors.decode()
        return output, _Cost(seconds, seconds * examples / (time.thread_time() - started))


def run(quick: bool) -> dict[str, Any]:
    result = {}
    for name, write, large in (("market", _market, 60_000), ("wide_table", _wide_table, 80_000)):
        with contextlib.ExitStack() as cleanup:
            rig, made = Rig(cleanup), []
            for size in (2000, large // 3 if quick else large):
                folder = rig.folder / str(size)
                env = rig.env | {"CLICKLOOP_CONFIG": str(folder / "clickloop.toml")} | _names(size)
                made.append((env, write(folder, size, rig.env)))
            _clickloop(made[0][0], "train", *_arguments(made[0][1]))  # compiles the kernels
            bare = _BareStep(*made[1])
            (fewer, small), (more, costs) = (_costs(rig, bare, *own) for own in made)
        figures = result[f"command_{name}"] = {}
        for source, cost in costs.items():
            share = (more - fewer) / (cost.bare - small[source].bare)
            figures[f"{source}_share"] = round(share, 3)
            figures[f"bare_step_beside_{source}"] = round(cost.bare / cost.seconds)
        figures["cpu_seconds_on_the_small_log_after_imports"] = round(small["files"].seconds, 1)
        print(name, figures, file=sys.stderr)
    return result


def _arguments(logs: Logs) -> list[str]:
    return [*logs.impressions, *(f"--clicks={path}" for path in logs.clicks)]


def _names(size: int) -> dict[str, str]:
    return {
        f"CLICKLOOP_KAFKA__{key}": f"{key}{size}" for key in ("PREFIX", "IMPRESSIONS", "CLICKS")
    }


def _spent() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _clickloop(env: dict[str, str], *arguments: str) -> None:
    command = [sys.executable, "-m", "infra", *arguments]
    subprocess.run(command, env=env, check=True, capture_output=True)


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
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(folder / "log.csv"), folder / "log.parquet")
    return Logs([str(folder / "log.csv")])


def _costs(
    rig: Rig, bare: _BareStep, env: dict[str, str], logs: Logs
) -> tuple[int, dict[str, _Cost]]:
    """The examples, and what they took from files and from Kafka."""
    files, folder = _arguments(logs), Path(logs.impressions[0]).parent
    first, second, third = (env | {"CLICKLOOP_REGISTRY": str(folder / name)} for name in "abc")
    output, from_files = bare.beside(first, "train", *files, "--json")
    _clickloop(env, "feed", *files)
    worker, examples = rig.worker(env), json.loads(output)["examples"]
    rig.wait(worker, lambda: rig.metric(worker, "examples_total") == examples)
    worker.stop()
    costs = {"files": from_files, "kafka": bare.beside(second, "train", "--drain")[1]}
    if (parquet := folder / "log.parquet").exists():
        costs["parquet"] = bare.beside(third, "train", str(parquet))[1]
    return examples, costs
