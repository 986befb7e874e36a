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
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from benchmarks import peer_packages
from benchmarks.load import offer
from clickloop.config_file import load_config
from clickloop.errors import require
from clickloop.metrics import free_port
from infra.broker import local_broker
from infra.process import Child
from simulator.market import Market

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
    ratios = {f"vs_plain_{name}": own["vs_plain"] for name, own in results.items()}
    return {"ratios": {"vs_plain": min(ratios.values()), **ratios}, "rank": results}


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
def _serving(env: dict[str, str], *command: Any) -> Iterator[int]:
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
                answered = answered + 1 if _call(port, "GET", "/ready")[0] == 200 else 0
        yield port
    finally:
        child.stop()


def _call(port: int, method: str, path: str, body: bytes | None = None) -> tuple[int, Any]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, json.load(response)


def _measure(env: dict[str, str], model: str, seconds: int) -> dict[str, Any]:
    loads, now = {size: requests_for(size) for size in _CANDIDATES}, time.time_ns() // 10**6
    figures: dict[int, dict[str, float]] = {size: {} for size in _CANDIDATES}
    pages: dict[str, list[Any]] = {}
    for name, command in (
        ("plain", (peer_packages.PYTHON, "-m", "benchmarks.peers.plain_server")),
        ("clickloop", (*_CLICKLOOP, "serve", "--port")),
        ("two_workers", (*_CLICKLOOP, "serve", "--workers=2", "--port")),
    ):
        with _serving(env, *command) as port:
            for size, bodies in loads.items():
                for body in bodies[:50]:
                    dated = msgspec.json.encode(json.loads(body) | {"time": now})
                    pages.setdefault(name, []).extend(_call(port, "POST", "/rank", dated)[1]["ads"])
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
