"""A grid of settings beside a plain loop, and the memory that a very long log takes."""

import multiprocessing
import resource
import time
from typing import Any

import numpy as np

from benchmarks.peers import plain_auction
from benchmarks.scored_market import ScoredMarket
from benchmarks.world import CONFIG
from clickloop.errors import require
from simulator.contenders import Logged
from simulator.logbook import Logbook
from simulator.replay import Replay
from simulator.settings import grid

_REQUESTS, _LOOPED = 100_000, 4000
_GRID = [
    "reserve=0,0.01,0.02,0.03,0.04",
    "mainline_reserve=0.02,0.04,0.06,0.08,0.1",
    "squash=0.8,0.9,1,1.1",
]


def run(quick: bool) -> dict[str, Any]:
    result = _grid()
    for requests in (300_000,) if quick else (1_000_000, 10_000_000):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            result[f"requests_{requests}"] = pool.apply(_long_log, (requests,))
    return result


def _replay(logs: Any) -> Replay:
    return Replay(Logbook(CONFIG.auction, logs), Logged(), Logged(), CONFIG.replay.judge)


def _grid() -> dict[str, Any]:
    """The loop has its click rates handed to it, and gives no intervals."""
    settings, small = grid(_GRID), ScoredMarket.make(0, _LOOPED)
    counts = [own.evidence.candidate["iy"] for own in _replay(small.logs()).run(settings)]
    pctrs = small.pctrs["champion"]
    offers, rates = (
        small.offers(small.bids, pctrs, small.budgets),
        np.outer(pctrs, [1, 0.7, 0.5, 0.3]).tolist(),
    )
    started = time.process_time()
    for setting, count in zip(settings, counts, strict=True):
        revenue = clicks = ads = 0
        for shown in plain_auction.pages(
            setting.auction(CONFIG.auction), offers, lambda k, slot, _: rates[k][slot]
        ):
            revenue, clicks, ads = revenue + shown.rate * shown.price, clicks + shown.rate, ads + 1
        require(abs(ads / _LOOPED - count) < 1e-9, f"the loop and the grid disagree on {setting}")
    loop = len(settings) * _LOOPED / (time.process_time() - started)
    logs = list(ScoredMarket.make(0, _REQUESTS).logs())
    started = time.process_time()
    replay = _replay(logs)
    fitted = time.process_time()
    replay.run(settings)
    ours = len(settings) * _REQUESTS / (time.process_time() - fitted)
    return {
        "ratios": {"grid_vs_loop": round(ours / loop, 1)},
        "auctions_per_cpu_second": {"grid": round(ours), "loop": round(loop)},
        "cpu_seconds_to_check_fidelity_and_fit_the_judge": round(fitted - started, 2),
    }


def _long_log(requests: int) -> dict[str, float]:
    """One market's requests, over and over."""
    market, started = ScoredMarket.make(0, _REQUESTS), time.monotonic()
    logs = (log for later in range(0, requests, _REQUESTS) for log in market.logs(later=later))
    _replay(logs).run(grid(_GRID[:1]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": round(time.monotonic() - started), "peak_mb": round(peak * 1024 / 1e6)}
