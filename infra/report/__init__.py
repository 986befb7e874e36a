"""The report on the versions: how they learned, what they rely on, and their verdicts."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from clickloop.config import Config
from clickloop.verdict import KPIS, Verdict
from infra.report.chart import Chart, Mark
from infra.report.market import view_market
from infra.report.page import MEASURES, write_page
from infra.summary import Summary, accuracy_cells
from simulator.synthetic.scoreboard import Scoreboard
from trainer.accuracy import Accuracy
from trainer.manifest import split_name
from trainer.registry import Registry

_MOST_POINTS = 400
_MOST_VERDICTS = 100


def write_report(config: Config, path: Path, explain: int | None = None) -> None:
    from infra.report.explanation import explain_version  # it needs PyTorch, which loads slowly

    registry, board = Registry(config), Scoreboard.read(config.home)
    summary = Summary.of(registry)
    judged = [verdict for verdict in summary.verdicts if verdict.evidence.delta][-_MOST_VERDICTS:]
    write_page(
        "report",
        path,
        summary=summary,
        crowning=next((v for v in summary.verdicts if v.model == summary.champion), None),
        outcomes=Counter(verdict.verdict for verdict in summary.verdicts),
        market=view_market(board, summary.verdicts) if board and board.rounds else None,
        canaries=[verdict for verdict in judged[::-1] if verdict.canary],
        explained=explain_version(registry, explain),
        accuracy={model: accuracy_cells(a) for model, a in summary.last_half().items()},
        models=list(dict.fromkeys(model for m in summary.manifests for model in m.accuracy)),
        curves=[
            _curve(summary, "AUC", lambda accuracy: accuracy.auc),
            _curve(summary, MEASURES["log_loss"], lambda accuracy: accuracy.log_loss),
            _curve(summary, "Predicted over actual clicks", lambda a: a.calibration, level=1),
        ],
        changes=[chart for name in MEASURES if (chart := _changes(judged, name)).series],
        verdicts=summary.verdicts[::-1][:_MOST_VERDICTS],
        kpis=KPIS if any("rpm" in verdict.evidence.delta for verdict in judged) else (),
    )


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
    return Chart(title, "examples learned", series, level, "count", "number")


def _changes(verdicts: list[Verdict], measure: str) -> Chart:
    series: dict[str, list[Mark]] = {}
    for verdict in verdicts:
        if delta := verdict.evidence.delta.get(measure):
            model, version = split_name(verdict.model)
            note = f"{verdict.model} against {verdict.against}: {delta}"
            mark = Mark(version, delta.value, delta.low, delta.high, note)
            series.setdefault(model, []).append(mark._replace(solid=verdict.verdict == "promote"))
    return Chart(
        MEASURES[measure], "version", dict(sorted(series.items())), 0, "version", "change", False
    )
