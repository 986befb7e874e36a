"""Searches settings for a goal, by Genie's grid exploration (its Algorithm 3).

A regression from settings to KPI changes is fitted on those replayed so far. A population climbs on
it, its best are replayed, and the regression is fitted again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from clickloop.errors import require
from clickloop.verdict import KPIS, Evidence
from serving.auction import Floats
from simulator.logbook import Logbook
from simulator.settings import Setting, Value, split_option
from simulator.whatif import Answer, refusal

_FIRST, _LATER, _ROUNDS = 64, 24, 4  # settings that are replayed, and how often
_POPULATION, _BATCHES = 200, 15
_WHOLE = ("mainline_slots", "sidebar_slots", "passes")

Ranges = Mapping[str, tuple[Value, Value]]


@dataclass
class Goal:
    kpi: str  # to be raised
    least: dict[str, float]  # relative changes, as are the next
    most: dict[str, float]

    @classmethod
    def parse(cls, kpi: str, least: Sequence[str], most: Sequence[str]) -> "Goal":
        def limits(options: Sequence[str]) -> dict[str, float]:
            found = {}
            for name, _, text in (option.lower().partition("=") for option in options):
                require(name in KPIS, f"{name!r} is not a KPI; they are {', '.join(KPIS)}")
                value = Value.parse(name, text)
                require(value.relative or not value.number, f"write {name}={text} as in {name}=-1%")
                found[name] = value.number
            return found

        return cls(kpi, limits(least), limits(most))

    def breach(self, lows: Floats, highs: Floats) -> Floats:
        """How far changes [..., KPIS] are outside the limits."""
        under = (np.maximum(0, v - lows[..., KPIS.index(k)]) for k, v in self.least.items())
        over = (np.maximum(0, highs[..., KPIS.index(k)] - v) for k, v in self.most.items())
        return sum((*under, *over), np.zeros(lows.shape[:-1]))

    def merit(self, changes: Floats) -> Floats:
        """Of [..., value, low and high, KPIS]. A limit must hold over its whole interval."""
        breach = self.breach(changes[..., 1, :], changes[..., 2, :])
        return np.where(breach > 0, -10 - breach, changes[..., 0, KPIS.index(self.kpi)])

    def met_by(self, evidence: Evidence) -> bool:
        values = _changes(evidence)[0]
        return evidence.delta[self.kpi].low > 0 and not self.breach(values, values)

    def __str__(self) -> str:
        limits = [f"{k.upper()} at least {v:+.3g}%" for k, v in _percents(self.least)]
        limits += [f"{k.upper()} at most {v:+.3g}%" for k, v in _percents(self.most)]
        return f"most {self.kpi.upper()}" + " with " * bool(limits) + " and ".join(limits)


def _percents(limits: Mapping[str, float]) -> list[tuple[str, float]]:
    return [(kpi, 100 * limit) for kpi, limit in limits.items()]


def parse_ranges(options: Sequence[str]) -> Ranges:
    ranges = {}
    for key, text in map(split_option, options):
        require(text.count("..") == 1, f"{key}={text}: give a range, as in {key}=0..0.1")
        low, high = (Value.parse(key, end) for end in text.split(".."))
        require(
            low.relative == high.relative and low.number < high.number,
            f"{key}={text}: give the lower end first, and both as numbers or both as changes",
        )
        ranges[key] = low, high
    return ranges


def usual_ranges(logbook: Logbook) -> Ranges:
    """Reserves up to the scores of many shown ads, and the squash: as far as the log can tell."""
    config, log = logbook.config, next(iter(logbook.sheets)).log
    scores = (log.requests.bids.bids * log.pctrs[-1] ** config.squash)[log.shown]
    middle, high = np.quantile(np.append(scores[np.isfinite(scores)], 0), [0.5, 0.8]).tolist()
    lowest = (0.0, 0.0) if logbook.has_losers else (config.reserve, config.mainline_reserve)
    ranges = {
        "reserve": (Value(lowest[0]), Value(max(middle, 2 * config.reserve))),
        "mainline_reserve": (Value(lowest[1]), Value(max(high, 2 * config.mainline_reserve))),
        "squash": (Value(max(0, config.squash - 0.25)), Value(config.squash + 0.25)),
    }
    possible = {
        k: r for k, r in ranges.items() if r[0] < r[1] and not refusal(logbook, Setting({k: r[1]}))
    }
    return possible or {"floor": (Value(0, True), Value(1, True))}


def explore(
    goal: Goal, ranges: Ranges, replay: Callable[[list[Setting]], list[Answer]]
) -> tuple[Answer | None, list[Answer]]:
    """The best that keeps the limits and can be trusted, and all that were replayed, in order."""
    random, tried = np.random.default_rng(0), dict[str, tuple[Floats, Answer]]()
    strata = np.array([random.permutation(_FIRST) for _ in ranges]).T
    points, count = strata / (_FIRST - 1), _FIRST
    for _ in range(_ROUNDS):
        settings = {str(s := _setting(ranges, point)): (point, s) for point in points[::-1]}
        new = [own for name, own in reversed(settings.items()) if name not in tried][:count]
        for (point, setting), answer in zip(new, replay([s for _, s in new]), strict=True):
            tried[str(setting)] = point, answer
        known = [own for own in tried.values() if "rpm" in own[1].evidence.delta]
        if not known:
            return None, [answer for _, answer in tried.values()]
        places, changes = (
            np.array([p for p, _ in known]),
            np.array([_changes(a.evidence) for _, a in known]),
        )
        merits = np.where([a.verdict == "withheld" for _, a in known], -100, goal.merit(changes))
        points, count = _climb(goal, places, changes, merits, random), _LATER
    for (_, answer), merit in zip(known, merits, strict=True):
        if merit < -10 and answer.verdict != "withheld":
            answer.verdict, answer.reason = "reject", "it may break a limit"
    ranked = [known[k][1] for k in np.argsort(-merits, kind="stable")]
    return ranked[0] if merits.max() > 0 else None, ranked


def _climb(
    goal: Goal, places: Floats, changes: Floats, merits: Floats, random: np.random.Generator
) -> Floats:
    """Promising points, in the order in which to try them."""
    # Those near the best count most: far from it, the KPIs follow no quadratic.
    distances = np.linalg.norm(places - places[merits.argmax()], axis=1)
    reach = np.sort(distances)[min(len(places) - 1, 2 * _terms(places).shape[1])] + 1e-3
    weights = np.exp(-((distances / reach) ** 2))[:, None]
    model = np.linalg.lstsq(weights * _terms(places), weights * changes.reshape(len(places), -1))[0]
    centre = population = places[merits.argmax()][None]
    for batch in range(_BATCHES):
        parents = population[random.integers(len(population), size=_POPULATION)]
        children = parents + random.normal(0, reach / (2 + batch), parents.shape)
        population = np.vstack(
            [population, children.clip(centre - reach, centre + reach).clip(0, 1)]
        )
        predicted = (_terms(population) @ model).reshape(len(population), 3, -1)
        population = population[np.argsort(-goal.merit(predicted))[:_POPULATION]]
    # The regression errs most along the limits, so its best are shaken a little.
    spreads = reach / 4 * np.linspace(0, 1, 4 * _LATER)[:, None].clip(max=0.25) * 2
    return np.asarray(
        population[0] + spreads * random.normal(size=(len(spreads), places.shape[1]))
    ).clip(0, 1)


def _terms(points: Floats) -> Floats:
    columns = np.column_stack([np.ones(len(points)), points]).T
    return np.column_stack([a * b for a, b in combinations_with_replacement(columns, 2)])


def _changes(evidence: Evidence) -> Floats:
    deltas = [evidence.delta[kpi] for kpi in KPIS]
    return np.array([(delta.value, delta.low, delta.high) for delta in deltas]).T


def _setting(ranges: Ranges, point: Floats) -> Setting:
    changes = {}
    for (key, (low, high)), share in zip(ranges.items(), point.tolist(), strict=True):
        number = low.number + share * (high.number - low.number)
        number = round(number) if key in _WHOLE else float(f"{number:.3g}")
        changes[key] = Value(float(min(max(number, low.number), high.number)), low.relative)
    return Setting(changes)
