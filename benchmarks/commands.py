"""Every command and endpoint as users call it, start-up included, on logs of unusual shapes.

Each shape is timed small and ten times as large, to show whether time and memory outgrow the job.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
import timeit
from argparse import Namespace
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from benchmarks.load import offer
from benchmarks.serve import call, serving
from clickloop.config_file import load_config
from clickloop.errors import require
from clickloop.ports import free_port
from infra.broker import local_broker

_CLICKLOOP = (sys.executable, "-m", "infra")


@dataclass(frozen=True)
class Shape:
    pages: int = 2000  # of the small log
    fields: int = 6  # half of the context, and half of the ad
    ads: int = 4
    candidates: int = 10
    words: int = 2  # of the query and of each ad's title
    users: int = 5000
    partitions: int = 0  # if any, `run` is timed too


SHAPES = {
    "usual": Shape(partitions=4),
    "100 fields": Shape(pages=300, fields=100),
    "50 ads a page": Shape(pages=200, ads=50, candidates=60),
    "500 candidates": Shape(pages=100, candidates=500),
    "long text": Shape(pages=300, words=300),
    "one hot user": Shape(users=1),
    "64 partitions, JSON": Shape(partitions=64),
}


def run(arguments: Namespace) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name, shape in SHAPES.items():
        for scale in (1,) if arguments.quick else (1, 10):
            if (arguments.only or "") in name:
                with tempfile.TemporaryDirectory() as folder:
                    own = _time_all(Path(folder), shape, scale)
                figures.setdefault(name, {})[f"{scale * shape.pages} pages"] = own
                print(name, scale * shape.pages, json.dumps(own), file=sys.stderr)
    return {"ratios": {}, "seconds_and_megabytes": figures}


def _write(path: Path, shape: Shape, pages: int) -> list[bytes]:
    """An ad's first feature sets its click rate. Returns some of the pages' requests."""
    draw, start, requests = random.Random(pages), time.time_ns() // 10**6 - 10**8, []

    def features(side: str) -> dict[str, Any]:
        values = {f"{side}{n}": f"v{draw.randrange(3 + 7 * n)}" for n in range(shape.fields // 2)}
        return values | {
            f"{side}_text": " ".join(f"w{draw.randrange(5000)}" for _ in range(shape.words))
        }

    catalogue = [
        {"ad_id": f"a{n}", "features": features("ad")} for n in range(20 * shape.candidates)
    ]
    with path.open("wb") as file:
        for number in range(pages):
            ads = [
                ad | {"bid": round(draw.uniform(0.2, 2), 3)}
                for ad in draw.sample(catalogue, shape.candidates)
            ]
            request = {"user_id": f"u{draw.randrange(shape.users)}", "context": features("page")}
            requests += [msgspec.json.encode(request | {"candidates": ads})] * (number < 200)
            for ad in ads:
                ad["pctr"] = (0.05 + 0.1 * int(ad["features"]["ad0"][1:])) * draw.uniform(0.8, 1.2)
            ads.sort(key=lambda ad: -ad["bid"] * ad["pctr"])
            for ad, below in pairwise(ads[: shape.ads + 1]):
                ad["price"] = below["bid"] * below["pctr"] / ad["pctr"]
                ad["clicked"], ad["propensity"] = int(draw.random() < ad["pctr"]), 1
            request |= {"request_id": f"r{number}", "time": start + 1000 * number}
            page = request | {"ads": ads[: shape.ads], "candidates": ads[shape.ads :]}
            file.write(msgspec.json.encode(page) + b"\n")
    return requests


def _time_all(folder: Path, shape: Shape, scale: int) -> dict[str, Any]:
    requests = _write(folder / "logs.jsonl", shape, scale * shape.pages)
    env = {k: v for k, v in os.environ.items() if not k.startswith("CLICKLOOP_")}
    env |= {"PYTHONPATH": str(Path(__file__).parents[1]), "CLICKLOOP_HOME": str(folder / "home")}

    def timed(*command: str, **settings: str) -> list[float]:
        started, log = time.monotonic(), folder / "log"
        with log.open("wb") as errors:
            process = subprocess.Popen(
                [*_CLICKLOOP, *command],
                cwd=folder,
                env=env | settings,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
            _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        idle = command[0] == "status"  # which says so, and fails
        require(idle or not status, f"{command[0]} failed: {log.read_text()[-500:]}")
        return [round(time.monotonic() - started, 1), usage.ru_maxrss // 1024]

    figures: dict[str, Any] = {"init": timed("init", "logs.jsonl")}
    sides = {
        side: ", ".join(
            [*(f'{key}{n} = "category"' for n in range(shape.fields // 2)), f'{key}_text = "text"']
        )
        for side, key in (("context", "page"), ("ad", "ad"))
    }
    (settings := folder / "clickloop.toml").write_text(
        "[features]\n"
        + "".join(f"{side} = {{ {own} }}\n" for side, own in sides.items())
        + f"[auction]\nmainline_slots = {shape.ads}\nsidebar_slots = 0\n"
    )
    env["CLICKLOOP_CONFIG"] = str(settings)
    half = str(time.time_ns() // 10**6 - 10**8 + 500 * scale * shape.pages)
    for name, *command in (
        ("join", "join", "logs.jsonl"),
        ("train", "train", "logs.jsonl", f"--until={half}"),
        ("whatif", "whatif", "logs.jsonl", "--set=reserve=0.1,0.2"),
        ("whatif --model", "whatif", "logs.jsonl", "--model=dstn/1"),
        ("tune", "tune", "logs.jsonl"),
        ("crosscheck", "crosscheck", "logs.jsonl", "--set=reserve=0.1"),
        ("models", "models"),
        ("report", "report"),
    ):
        if name != "tune" or scale * shape.pages >= 1000:  # it refuses a log that it cannot split
            figures[name] = timed(*command)
    if shape.partitions:
        kafka = {
            "CLICKLOOP_HOME": str(folder / "loop"),
            "CLICKLOOP_KAFKA__PARTITIONS": str(shape.partitions),
            "CLICKLOOP_KAFKA__FORMAT": "json",
        }
        figures["run"] = timed("run", "logs.jsonl", **kafka)
        with local_broker(load_config(env | kafka), free_port()):
            for command in ("examples", "rejects", "check", "status", "forget u1"):
                figures[command.split()[0]] = timed(*command.split(), **kafka)
            figures["feed"] = timed("feed", "logs.jsonl", **kafka)
            figures["market"] = timed("market", f"--requests={scale * shape.pages}", **kafka)
    if scale == 1:
        with (
            local_broker(load_config(env), free_port()),
            serving(env, *_CLICKLOOP, "serve", "--port") as (port, _),
        ):
            for path in ("/score", "/rank"):
                require(call(port, "POST", path, requests[0])[0] == 200, f"{path} failed")
                offer(port, path, requests, 1e5, 1, 1)
                load = offer(port, path, requests, 20, 2, 1)
                figures[f"{path} ms"] = round(float(np.median(load.latencies)), 1)
            click = b'{"request_id": "r0", "user_id": "u0", "ad_id": "a0"}'
            for method, path, *body in (
                ("POST", "/click", click),
                *(("GET", p) for p in ("/users/u0/history", "/ready", "/metrics", "/openapi.json")),
            ):
                ask = partial(call, port, method, path, *body)
                require(ask()[0] < 300, f"{path} failed")
                seconds = timeit.repeat(ask, number=1, repeat=9)
                figures[f"{path} ms"] = round(1000 * float(np.median(seconds)), 1)
    return figures
