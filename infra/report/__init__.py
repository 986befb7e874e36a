"""The report: one HTML file, with its charts drawn in it and nothing to fetch."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from clickloop.verdict import KPIS, Verdict
from infra.report.chart import Chart, Mark
from infra.summary import Summary, accuracy_cells
from trainer.accuracy import Accuracy
from trainer.manifest import split_name

_MOST_POINTS = 400
_MOST_VERDICTS = 100
_MEASURES = {
    "rpm": "RPM: revenue per 1,000 requests",
    "cy": "CY: clicks per request",
    "cpc": "CPC: revenue per click",
    "iy": "IY: ads per request",
    "mliy": "MLIY: mainline ads per request",
    "log_loss": "Log loss (lower is better)",
}


def write_report(summary: Summary, path: Path) -> None:
    judged = [verdict for verdict in summary.verdicts if verdict.evidence.delta][-_MOST_VERDICTS:]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("infra.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html.j2").render(
        summary=summary,
        written=datetime.now(UTC),
        accuracy={model: accuracy_cells(a) for model, a in summary.last_half().items()},
        models=list(dict.fromkeys(model for m in summary.manifests for model in m.accuracy)),
        curves=[
            _curve(summary, "AUC", lambda accuracy: accuracy.auc),
            _curve(summary, _MEASURES["log_loss"], lambda accuracy: accuracy.log_loss),
            _curve(summary, "Predicted over actual clicks", lambda a: a.calibration, level=1),
        ],
        changes=[chart for name in _MEASURES if (chart := _changes(judged, name)).series],
        verdicts=summary.verdicts[::-1][:_MOST_VERDICTS],
        kpis=KPIS if any("rpm" in verdict.evidence.delta for verdict in judged) else (),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def _curve(
    summary: Summary,
    title: str,
    measure: Callable[[Accuracy], float | None],
    level: float | None = None,
) -> Chart:
    points = [point for manifest in summary.manifests for point in manifest.curve]
    series: dict[str, list[Mark]] = {}
    for point in points[:: 1 + len(points) // _MOST_POINTS]:
        for model, accuracy in point.accuracy.items():
            if (value := measure(accuracy)) is not None:
                note = f"{model} at {point.examples:,} examples: {value:.4f}"
                series.setdefault(model, []).append(Mark(point.examples, value, value, value, note))
    return Chart(title, "examples learned", series, level, joined=True)


def _changes(verdicts: list[Verdict], measure: str) -> Chart:
    series: dict[str, list[Mark]] = {}
    for verdict in verdicts:
        if delta := verdict.evidence.delta.get(measure):
            model, version = split_name(verdict.model)
            note = f"{verdict.model} against {verdict.against}: {delta}"
            mark = Mark(version, delta.value, delta.low, delta.high, note)
            series.setdefault(model, []).append(mark._replace(solid=verdict.verdict == "promote"))
    return Chart(_MEASURES[measure], "version", dict(sorted(series.items())), 0, joined=False)
