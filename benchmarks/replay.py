"""Replay's estimates and verdicts, against the truth of synthetic markets."""

import gc
import multiprocessing
import sys
from argparse import Namespace
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import replay_speed
from benchmarks.scored_market import KINDS, ScoredMarket
from benchmarks.served_models import Served
from benchmarks.world import CONFIG
from clickloop.verdict import Evidence
from simulator.contenders import Logged, Shadow
from simulator.logbook import Logbook
from simulator.replay import Replay
from simulator.settings import Setting, grid
from simulator.trials.gate import decide

_FIRST_SEED = 3000  # the judge was not tuned on these markets
_JUDGES = ("stacked", "probit", "trees")
_JUDGED_MARKETS = 3  # on which the judges are compared
_CHANGES = [
    *("reserve=0.01", "reserve=0.04", "mainline_reserve=0.02", "mainline_reserve=0.08"),
    *("squash=0.8", "squash=1.15", "floor=0.4", "bid=+10%", "bid.c3=+30%", "sidebar_slots=0"),
]
_REAL = {"real_successor": "dstn/2", "real_other_model": "memonet/2"}


class Row(NamedTuple):
    kind: str
    judge: str
    seed: int
    evidence: Evidence
    truth: dict[str, float]  # relative changes

    @property
    def verdict(self) -> str:
        """As a successor, which is the easier to promote."""
        return decide(self.evidence, True, CONFIG.replay.least_requests)[0]


def run(arguments: Namespace) -> dict[str, Any]:
    only, quick = arguments.only or "", arguments.quick
    requests, seeds = 100_000, range(_FIRST_SEED, _FIRST_SEED + (2 if quick else 20))
    jobs = [(_real, seed, requests // (1 + 4 * quick)) for seed in seeds[: 1 if quick else None]]
    jobs += [(_stand_ins, seed, requests) for seed in seeds]
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        parts = pool.map(_job, [job for job in jobs if only in job[0].__name__], 1)
    result = summarise([row for part in parts for row in part])
    return {"ratios": {}} | result | (replay_speed.run(quick) if only in "speed" else {})


def _job(job: tuple[Any, int, int]) -> list[Row]:
    torch.set_num_threads(1)
    gc.set_threshold(10**7)  # the plain loop makes millions of tuples
    rows = job[0](*job[1:])
    print(job[0].__name__.strip("_"), job[1], "is done", file=sys.stderr)
    return rows


def _relative(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    return {kpi: after[kpi] / before[kpi] - 1 for kpi in before}


def _stand_ins(seed: int, requests: int) -> list[Row]:
    judges = _JUDGES if seed < _FIRST_SEED + _JUDGED_MARKETS else _JUDGES[:1]
    rows, market = [], ScoredMarket.make(seed, requests)
    limited = ScoredMarket.make(seed, requests, budgets=True)
    changes = [grid([change])[0] for change in _CHANGES]
    for kind, own, settings, model in (
        ("settings", market, changes, "champion"),
        ("settings_with_budgets", limited, [changes[3], changes[7]], "champion"),
        *((kind, market, [Setting(challenger=True)], kind) for kind in KINDS),
    ):
        logbook, before = Logbook(CONFIG.auction, own.logs(model)), own.true_kpis(Setting())
        truths = [_relative(before, own.true_kpis(setting, model)) for setting in settings]
        for judge in judges:
            replay = Replay(logbook, Logged(), Logged() if model == "champion" else Shadow(), judge)
            results = zip(replay.run(settings), truths, strict=True)
            rows += [Row(kind, judge, seed, result.evidence, truth) for result, truth in results]
    return rows


def _real(seed: int, requests: int) -> list[Row]:
    served, rows = (
        Served.make(seed, (50_000, 60_000) if requests > 50_000 else (20_000, 24_000), requests),
        [],
    )
    logbook, champion = Logbook(CONFIG.auction, served.logs), served.versions["dstn/1"]
    before = served.true_kpis(*zip(*((log.slots, log.prices) for log in served.logs), strict=True))
    challenge = Setting(challenger=True)
    for kind, name in _REAL.items():
        replay = Replay(logbook, champion, served.versions[name], _JUDGES[0])
        (result,) = replay.run([challenge])
        pages = [(own.slots, own.prices) for own in replay.pages(challenge)]
        truth = _relative(before, served.true_kpis(*zip(*pages, strict=True)))
        rows.append(Row(kind, _JUDGES[0], seed, result.evidence, truth))
    return rows


def summarise(rows: list[Row]) -> dict[str, Any]:
    """Errors and widths are in points. Those of withheld verdicts are counted too."""
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row.kind, row.judge].append(row)
    result: dict[str, Any] = defaultdict(dict)
    models = [r for r in rows if r.judge == _JUDGES[0] and not r.kind.startswith("settings")]
    if models:
        result["all_model_changes"] = {kpi: _errors(models, kpi) for kpi in ("rpm", "cy")}
    for (kind, judge), own in groups.items():
        figures = {kpi: _errors(own, kpi) for kpi in ("rpm", "cy")}
        if not kind.startswith("real"):
            shared = [row for row in own if row.seed < _FIRST_SEED + _JUDGED_MARKETS]
            result["rpm_and_cy_error_by_judge"][f"{kind}_{judge}"] = [
                _errors(shared, kpi)["rms_error"] for kpi in figures
            ]
        if judge != _JUDGES[0]:
            continue
        result[kind] |= {"comparisons": len(own), **figures}
        result[kind]["most_rerun_error"] = round(max(r.evidence.rerun_error or 0 for r in own), 4)
        if not kind.startswith("settings"):
            verdicts = [row.verdict for row in own]
            result[kind]["verdicts"] = {v: verdicts.count(v) for v in sorted(set(verdicts))}
            losers = [row.verdict for row in own if row.truth["rpm"] <= -0.02]
            result[kind]["true_losers_promoted"] = f"{losers.count('promote')} of {len(losers)}"
    return dict(result)


def _errors(rows: list[Row], kpi: str) -> dict[str, float]:
    deltas = [row.evidence.delta[kpi] for row in rows]
    value, low, high = 100 * np.array([(d.value, d.low, d.high) for d in deltas]).T
    truth = 100 * np.array([row.truth[kpi] for row in rows])
    figures = {
        "mean_true_change": truth.mean(),
        "rms_error": np.sqrt(((value - truth) ** 2).mean()),
        "half_width": (high - value).mean(),
        "covered": ((low - 1e-9 <= truth) & (truth <= high + 1e-9)).mean(),
    }
    return {name: round(float(figure), 2) for name, figure in figures.items()}
