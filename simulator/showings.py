"""The logged showings, with both sides' scores: the judge is fitted and log loss taken on them."""

from collections.abc import Iterable, Iterator

import numpy as np

from serving.auction import Floats, Ints
from simulator.contenders import Contender
from simulator.estimates import CLUSTERS
from simulator.judge import Facts, Judge, Showings, logits, slot_kinds
from simulator.logbook import Logbook
from simulator.residuals import Residuals
from simulator.sheet import Sheet
from simulator.spool import Spool
from simulator.traits import likenesses
from trainer.logits import probabilities

_MOST = 1_500_000  # past which a sample is taken

Sides = tuple[Contender, Contender]


def judge_depth(logbook: Logbook, sheet: Sheet, sides: Sides) -> int:
    """How many of a page's top ads the scores of those below depend on."""
    varies = any(side.reads_ads_above(sheet.log) for side in sides)
    return min(logbook.config.passes, logbook.config.slots) - 1 if varies else 0


def facts_of(logbook: Logbook, sheet: Sheet, sides: Sides, residuals: Floats) -> Facts:
    """For each row, from `residuals` for each candidate."""
    log, own = sheet.log, sheet.candidates
    baseline, challenger = (logits(sheet.pctrs(side)) for side in sides)
    logged = logits(log.pctrs[0])[own] - baseline[own]
    requests = log.requests.bids.requests()
    gaps = np.nan_to_num(challenger - baseline)[: len(requests)]
    means = np.bincount(requests, gaps, len(log.times)) / np.diff(log.requests.bids.starts).clip(1)
    means, ratios = means[requests[own]], sheet.user_ratios[requests[own]]
    bids, support = log.requests.bids.bids[own], logbook.support(log)[own]
    shifts = baseline - baseline[own], challenger - challenger[own]
    return Facts(
        baseline, challenger, logged, means, *shifts, bids, support, ratios, residuals[own]
    )


def showings_of(logbook: Logbook, sides: Sides) -> Showings:
    """With no residuals yet."""
    return _sample(logbook, (_on(logbook, sheet, sides) for sheet in logbook.sheets))


def fit_judge(
    logbook: Logbook, sides: Sides, showings: Showings, name: str
) -> tuple[Judge, Spool[Floats]]:
    """Fits twice: the second judge also reads the first's residuals, given here for each sheet."""
    kinds, kept = slot_kinds(logbook.slots), Spool[Floats]()
    first = Judge("stacked", showings, kinds, logbook.ad_traits)

    def with_residuals() -> Iterator[Showings]:
        residuals = Residuals(logbook.requests)
        for sheet in logbook.sheets:
            part = _on(logbook, sheet, sides)
            kept.append(own := residuals.walk(sheet.log, first.expected(part)))
            yield part._replace(facts=part.facts._replace(residuals=own[sheet.log.shown]))

    return Judge(name, _sample(logbook, with_residuals()), kinds, logbook.ad_traits), kept


def losses(showings: Showings, sides: Sides) -> Floats:
    """Summed by cluster: [2, clusters]."""
    sums, slots, labels = [], showings.slots, showings.labels
    for side, scores in zip(sides, showings.facts[:2], strict=True):
        effects = side.position_effects(np.arange(256))
        own = scores + (_best_effects(scores, slots, labels) if effects is None else effects)[slots]
        sums.append(np.bincount(showings.clusters, np.logaddexp(0, own) - labels * own, CLUSTERS))
    return np.array(sums)


def _on(logbook: Logbook, sheet: Sheet, sides: Sides) -> Showings:
    log, shown = sheet.log, sheet.log.shown
    rows = sheet.page_rows(shown, judge_depth(logbook, sheet, sides))
    facts = facts_of(logbook, sheet, sides, np.zeros(len(log.ads)))
    requests = log.requests.bids.requests()[shown]
    return Showings(
        Facts(*(column[rows] for column in facts)),
        log.slots[shown],
        likenesses(log.traits.looks(), shown, requests),
        log.labels[shown],
        log.users[requests] % CLUSTERS,
    )


def _sample(logbook: Logbook, parts: Iterable[Showings]) -> Showings:
    """Of those that both sides have scored."""
    width, random = len(Facts._fields), np.random.default_rng(0)
    kept = [np.empty((width + len(Showings._fields) - 1, 0))]
    for facts, *rest in parts:
        drawn = random.random(len(facts.baseline)) * logbook.shown < _MOST
        scored = np.isfinite(facts.baseline + facts.challenger)
        kept.append(np.array([*facts, *rest])[:, drawn & scored])
    columns = np.hstack(kept)
    return Showings(Facts(*columns[:width]), *columns[width:].astype(np.int64))


def _best_effects(scores: Floats, slots: Ints, labels: Ints) -> Floats:
    """For scores that say nothing of slots: Newton's method, with a standard normal prior."""
    effects = np.zeros(256)
    for _ in range(20):
        rates = probabilities(scores + effects[slots])
        slope = np.bincount(slots, labels - rates, 256) - effects
        step = slope / (np.bincount(slots, rates * (1 - rates), 256) + 1)
        effects += step.clip(-1, 1)
        if np.abs(step).max() < 1e-3:
            break
    return effects
