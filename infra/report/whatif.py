"""The pages that `whatif` and `tune` write."""

from collections.abc import Iterator
from pathlib import Path

from clickloop.verdict import KPIS, Delta, Evidence
from infra.report.chart import Chart, Mark
from infra.report.page import MEASURES, write_page
from simulator.tune import Goal
from simulator.whatif import Answer

_MOST_ROWS = 1000
_MOST_SERIES = 6
_CAMPAIGN = {"cy": "clicks", "rpm": "spend"}


def kpi_cell(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}" if value else "0"


def change_cell(delta: Delta | None) -> str:
    return f"{delta.value:+.2%} ±{100 * (delta.high - delta.value):.2f}" if delta else ""


def write_whatif(path: Path, answers: list[Answer], by: str, notes: list[str]) -> None:
    answered = [own for own in answers if own.evidence.delta]
    charts = list(_curves(answered, by))
    slices = [(own, name, part) for own in answered for name, part in own.slices.items()]
    _write(path, "what-if", answers, charts, notes, by=by, slices=slices[:_MOST_ROWS])


def _write(
    path: Path,
    title: str,
    answers: list[Answer],
    charts: list[Chart],
    notes: list[str],
    **more: object,
) -> None:
    write_page(
        "whatif",
        path,
        heading=title,
        first=next(own.evidence for own in answers if own.evidence.delta),
        answers=answers[:_MOST_ROWS],
        left_out=max(0, len(answers) - _MOST_ROWS),
        charts=charts,
        series=list(dict.fromkeys(name for chart in charts for name in chart.series)),
        notes=notes,
        kpis=KPIS,
        kpi_cell=kpi_cell,
        change_cell=change_cell,
        **more,
    )


def _curves(answers: list[Answer], by: str) -> Iterator[Chart]:
    """Along the setting with most values, with a curve for each mix of the others."""
    keys = answers[0].setting.changes
    values = {key: {own.setting.changes[key] for own in answers} for key in keys}
    key = max(keys, key=lambda key: len(values[key]), default="")
    if not key or len(values[key]) < 2 or len({value.relative for value in values[key]}) > 1:
        return
    campaign = key.partition(".")[2]

    def chart(title: str, kpi: str, of_campaign: bool) -> Chart:
        series: dict[str, list[Mark]] = {}
        for own in sorted(answers, key=lambda own: own.setting.changes[key]):
            name = " ".join(f"{k}={v}" for k, v in own.settings().items() if k != key)
            if name in series or len(series) < _MOST_SERIES:
                evidence = own.slices[campaign] if of_campaign else own.evidence
                y, low, high = (
                    _amounts(evidence, kpi) if of_campaign else _ends(evidence.delta[kpi])
                )
                note, trusted = f"{own.name}: {evidence.delta[kpi]}", own.verdict != "withheld"
                mark = Mark(own.setting.changes[key].number, y, low, high, note, trusted)
                series.setdefault(name, []).append(mark)
        x_unit = "change" if answers[0].setting.changes[key].relative else "number"
        return Chart(title, key, series, 0, x_unit, "number" if of_campaign else "change")

    if by.partition(".")[0] == "campaign" and campaign in answers[0].slices:
        yield from (chart(f"{campaign}'s {name}", kpi, True) for kpi, name in _CAMPAIGN.items())
    yield from (chart(MEASURES[kpi], kpi, False) for kpi in KPIS)


def _ends(delta: Delta) -> tuple[float, float, float]:
    return delta.value, delta.low, delta.high


def _amounts(evidence: Evidence, kpi: str) -> tuple[float, float, float]:
    """Clicks or spend over all the requests, with the interval of its change."""
    scale = evidence.requests / (1000 if kpi == "rpm" else 1)
    before, after, delta = evidence.baseline[kpi], evidence.candidate[kpi], evidence.delta[kpi]
    low, high = (after + (before or after) * (end - delta.value) for end in (delta.low, delta.high))
    return scale * after, scale * max(0, low), scale * high


def write_tuning(
    path: Path,
    goal: Goal,
    tried: list[Answer],
    best: Answer | None,
    confirmed: Answer | None,
    outcome: str,
) -> None:
    def marks(answers: list[Answer], kpi: str, bars: bool) -> list[Mark]:
        found = []
        for own in answers:
            x, y = own.evidence.delta[kpi], own.evidence.delta[goal.kpi]
            ends = _ends(y) if bars else (y.value,) * 3
            found.append(Mark(x.value, *ends, f"{own.name}: {y}", own.verdict != "withheld"))
        return found

    groups = {"tried": tried, "best": [best] if best else []}
    groups["best, on later requests"] = (
        [confirmed] if confirmed and confirmed.evidence.delta else []
    )
    charts = []
    for kpi, limit in (*goal.least.items(), *goal.most.items()):
        near = [own for own in tried if abs(own.evidence.delta[kpi].value - limit) < 0.05]
        for title, shown in (("All settings", tried), ("Near the limit", near)):
            series = {
                n: marks(own, kpi, n != "tried")
                for n, own in (groups | {"tried": shown}).items()
                if own
            }
            title = f"{title}: {goal.kpi.upper()} against {kpi.upper()}"
            charts.append(Chart(title, kpi.upper(), series, 0, "change", "change", False, limit))
    notes = [f"Goal: {goal}.", f"{best.name if best else 'No winner'}. {outcome}."]
    _write(path, "tuning", tried, charts, notes, by="", slices=[])
