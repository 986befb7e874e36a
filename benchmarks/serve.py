"""`clickloop serve` beside the same models behind FastAPI and plain PyTorch, on real Kafka."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import psutil

from benchmarks import peer_packages
from benchmarks.load import offer
from clickloop.config_file import load_config
from clickloop.errors import require
from clickloop.ports import free_port
from infra.broker import local_broker
from infra.process import Child
from simulator.synthetic.market import Market
from trainer.registry import Registry

_PEER = ("fastapi==0.*", "uvicorn", "httptools")
_CLICKLOOP = (sys.executable, "-m", "infra")
_MODELS, _CANDIDATES = ("dstn", "memonet"), (20, 200)
_FLOOD = 1e5  # requests a second: more than any server here can take


def run(arguments: Namespace) -> dict[str, Any]:
    peer_packages.install(*_PEER)
    seconds, results = 3 if arguments.quick else 10, {}
    with tempfile.TemporaryDirectory() as folder, _site(Path(folder)) as env:
        for model in (own for own in _MODELS if (arguments.only or "") in own):
            _clickloop(env, "models", "pin", f"{model}/1")
            results |= _measure(env, model, seconds)
        swaps = (
            _swaps(env, 10 if arguments.quick else 100) if (arguments.only or "") in "swaps" else {}
        )
    ratios = {f"vs_plain_{name}": own["vs_plain"] for name, own in results.items()}
    least = {"vs_plain": min(ratios.values())} if ratios else {}
    return {"ratios": least | ratios, "rank": results, "swaps": swaps}


def _clickloop(env: dict[str, str], *arguments: str) -> None:
    subprocess.run([*_CLICKLOOP, *arguments], env=env, check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def _site(folder: Path) -> Iterator[dict[str, str]]:
    """A registry and histories, from the market's logs."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("CLICKLOOP_")}
    env |= {"CLICKLOOP_HOME": str(folder), "PYTHONPATH": str(Path(__file__).parents[1])}
    _clickloop(env, "market", "--requests=12000", f"--out={folder}")
    env["CLICKLOOP_CONFIG"] = str(folder / "clickloop.toml")
    env |= {"CLICKLOOP_AUCTION__RESERVE": "0.02", "CLICKLOOP_AUCTION__MAINLINE_RESERVE": "0.04"}
    with local_broker(load_config(env), free_port()):
        _clickloop(env, "run", f"{folder}/impressions.jsonl", f"--clicks={folder}/clicks.jsonl")
        yield env


def requests_for(candidates: int) -> list[bytes]:
    """Of the users in the logs, most of whom have full histories."""
    market, bodies = Market(0, ads=10 * candidates, candidates=candidates), []
    for _ in range(5):
        bodies += map(msgspec.json.encode, market.requests(market.traffic(200)))
    return bodies


@contextlib.contextmanager
def serving(env: dict[str, str], *command: Any) -> Iterator[tuple[int, int]]:
    port = free_port()
    child = Child(
        "server", [*map(str, command), str(port)], Path(env["CLICKLOOP_HOME"], "log"), env
    )
    try:
        answered = 0
        while answered < 30:  # enough to have come to every worker
            if not child.running:
                raise child.failure()
            time.sleep(0.1)
            with contextlib.suppress(OSError):
                answered = answered + 1 if call(port, "GET", "/ready")[0] == 200 else 0
        yield port, child.process.pid
    finally:
        child.stop()


def call(port: int, method: str, path: str, body: bytes | None = None) -> tuple[int, Any]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read() if path == "/metrics" else json.load(response)


def _measure(env: dict[str, str], model: str, seconds: int) -> dict[str, Any]:
    loads, now = {size: requests_for(size) for size in _CANDIDATES}, time.time_ns() // 10**6
    figures: dict[int, dict[str, float]] = {size: {} for size in _CANDIDATES}
    pages: dict[str, list[Any]] = {}
    for name, command in (
        ("plain", (peer_packages.PYTHON, "-m", "benchmarks.peers.plain_server")),
        ("clickloop", (*_CLICKLOOP, "serve", "--port")),
        ("two_workers", (*_CLICKLOOP, "serve", "--workers=2", "--port")),
    ):
        with serving(env, *command) as (port, _):
            for size, bodies in loads.items():
                for body in bodies[:50]:
                    dated = msgspec.json.encode(json.loads(body) | {"time": now})
                    pages.setdefault(name, []).extend(call(port, "POST", "/rank", dated)[1]["ads"])
                offer(port, "/rank", bodies, _FLOOD, 1, 16)
                most = offer(port, "/rank", bodies, _FLOOD, seconds, 16).rate
                figures[size][f"{name}_a_second"] = round(most)
                if name != "two_workers":
                    half = offer(port, "/rank", bodies, most / 2, seconds, 64)
                    require(set(half.statuses) == {200}, f"{name} answered {half.statuses}")
                    for rank in (50, 99):
                        late = float(np.percentile(half.latencies, rank))
                        figures[size][f"{name}_p{rank}_ms"] = round(late, 2)
                print(model, size, figures[size], file=sys.stderr)
    for ours, theirs in zip(pages["clickloop"], pages["plain"], strict=True):
        same = ours["ad_id"] == theirs["ad_id"] and np.isclose(ours["price"], theirs["price"], 1e-3)
        require(bool(same), f"the two servers disagree: {ours} and {theirs}")
    for own in figures.values():
        own["vs_plain"] = round(own["clickloop_a_second"] / own["plain_a_second"], 2)
    return {f"{model}_{size}": own for size, own in figures.items()}


def _swaps(env: dict[str, str], count: int) -> dict[str, Any]:
    """Between the two models, under 200 requests a second."""
    registry, bodies = Registry(load_config(env)), requests_for(_CANDIDATES[0])
    waits, memory, statuses, latencies = [], [], Counter(), []
    with serving(env, *_CLICKLOOP, "serve", "--port") as (port, pid), ThreadPoolExecutor() as pool:

        def swap() -> None:
            for number in range(count):
                name, started = f"{_MODELS[number % 2]}/1", time.monotonic()
                registry.order(name, pinned=True)
                while call(port, "POST", "/score", bodies[0])[1]["model"] != name:
                    time.sleep(0.05)
                waits.append(time.monotonic() - started)
                memory.append(psutil.Process(pid).memory_info().rss / 2**20)

        swapping = pool.submit(swap)
        while not swapping.done():
            load = offer(port, "/rank", bodies, 200, 2, 16)
            statuses += load.statuses
            latencies.extend(load.latencies)
        swapping.result()
    return {
        "slowest_seconds": round(max(waits), 2),
        "statuses": statuses,
        "p99_ms": round(float(np.percentile(latencies, 99)), 1),
        "most_megabytes_in_each_fifth": [round(part.max()) for part in np.array_split(memory, 5)],
    }
