"""`whatif`: the KPIs under a grid of settings and models."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from clickloop.config_file import load_config
from clickloop.errors import require
from clickloop.verdict import KPIS, Evidence
from infra.commands.auctions import open_auctions
from infra.output import print_json, show, table
from infra.report.whatif import change_cell, kpi_cell, write_whatif
from simulator.auction_log import NONE
from simulator.logbook import Logbook
from simulator.settings import grid
from simulator.trials.gate import infidelity
from simulator.whatif import Answer, answer

_MOST_SLICE_ROWS = 60  # that are printed

_log = logging.getLogger("clickloop")


def whatif(arguments: Namespace) -> None:
    config = load_config()
    of_models = [option for option in arguments.set if option.startswith("model=")]
    names = [
        n
        for listed in arguments.model + of_models
        for n in listed.removeprefix("model=").split(",")
    ]
    settings = grid(option for option in arguments.set if option not in of_models)
    for setting in settings:
        setting.auction(config.auction)
    # One campaign's bid is shown against its own clicks and spend.
    campaigns = {key.partition(".")[2] for key in settings[0].changes} - {""}
    by = arguments.by or (f"campaign.{min(campaigns)}" if len(campaigns) == 1 else "")
    by = by.removeprefix("context.")
    models, logs = open_auctions(config, arguments, names, by)
    logbook = Logbook(config.auction, logs)
    if by:
        found = logbook.campaigns if by.partition(".")[0] == "campaign" else logbook.values
        require(
            bool(found.keys() - {NONE}), f"--by {by}: no request in the logs has a value for it"
        )
    answers = [a for model in models for a in answer(logbook, settings, model, config.replay, by)]
    answered = [own for own in answers if own.verdict != "refused"]
    require(bool(answered), f"cannot answer: {answers[0].reason}")
    first, notes = answered[0].evidence, _notes(logbook, answers)
    if fault := infidelity(first):
        _log.warning("verdicts are withheld: %s", fault)
    if "rpm" not in first.delta:
        _on_accuracy(logbook, answered, arguments.json)
        return
    path = Path(arguments.out or config.home / "whatif.html").absolute()
    write_whatif(path, answers, by, notes)
    if arguments.json:
        print_json(
            {
                "requests": logbook.requests,
                "fidelity": fidelity(first),
                "baseline": {kpi: first.baseline[kpi] for kpi in KPIS},
                "results": [as_json(own) for own in answers],
                "notes": notes,
                "report": str(path),
            }
        )
        return
    shares = ", ".join(f"{k.replace('_', ' ')} {v or 0:.2%}" for k, v in fidelity(first).items())
    show(f"{logbook.requests:,} requests, {logbook.clicks:,} clicks; {shares}.", "")
    show_answers(first, answers)
    if by:
        _show_slices(answered, by)
    show("", *notes, f"Report: {path}")


def _on_accuracy(logbook: Logbook, answers: list[Answer], as_one_object: bool) -> None:
    if as_one_object:
        first, results = answers[0].evidence, [as_json(own) for own in answers]
        result = {"requests": logbook.requests, "fidelity": fidelity(first)}
        print_json(result | {"baseline": first.baseline, "results": results})
    else:
        show(*(f"{own.name}: {own.verdict} ({own.reason})" for own in answers))


def fidelity(evidence: Evidence) -> dict[str, float | None]:
    return {
        "rebuild_error": evidence.unrebuilt,
        "rerun_error": evidence.rerun_error,
        "simulation_error": evidence.failed,
    }


def as_json(own: Answer) -> dict[str, Any]:
    def figures(evidence: Evidence) -> dict[str, Any]:
        kpis = [kpi for kpi in KPIS if kpi in evidence.delta]
        return {
            "kpis": {kpi: evidence.candidate[kpi] for kpi in kpis},
            "delta": {kpi: evidence.delta[kpi] for kpi in kpis},
        }

    result: dict[str, Any] = {
        "settings": own.settings(),
        "verdict": own.verdict,
        "reason": own.reason,
    }
    result |= figures(own.evidence) | {"unsupported": own.evidence.unsupported}
    if loss := own.evidence.delta.get("log_loss"):
        result["log_loss"] = loss
    if own.slices:
        result["slices"] = {
            name: {"requests": part.requests, "baseline": part.baseline} | figures(part)
            for name, part in own.slices.items()
        }
    return result


def show_answers(first: Evidence, answers: list[Answer]) -> None:
    rows = [["baseline", *(kpi_cell(first.baseline[kpi]) for kpi in KPIS), ""]]
    for own in answers:
        cells = [change_cell(own.evidence.delta.get(kpi)) for kpi in KPIS]
        rows.append([own.name, *cells, own.verdict])
    show(table(["", *(f">{kpi.upper()}" for kpi in KPIS), "verdict"], rows))
    doubts = {(a.verdict, a.reason) for a in answers if a.verdict in ("withheld", "refused")}
    show(*(f"{verdict}: {reason}" for verdict, reason in sorted(doubts)))


def _show_slices(answers: list[Answer], by: str) -> None:
    rows = [
        [
            own.name,
            name,
            *(
                f"{kpi_cell(part.candidate[k])} {change_cell(part.delta[k]):>13}"
                for k in ("rpm", "cy")
            ),
        ]
        for own in answers
        for name, part in own.slices.items()
    ]
    show(
        "",
        table(
            ["", by.partition(".")[0] if "campaign." in by else by, ">RPM", ">CY"],
            rows[:_MOST_SLICE_ROWS],
        ),
    )
    if len(rows) > _MOST_SLICE_ROWS:
        show(f"{len(rows) - _MOST_SLICE_ROWS:,} more rows are in the report, and in --json.")


def _notes(logbook: Logbook, answers: list[Answer]) -> list[str]:
    notes = [
        "Changes are relative, with 95% intervals in points. Advertisers are taken not to react."
    ]
    if not logbook.has_losers and any(own.setting.amounts("floor") for own in answers):
        notes.append("With no losers logged, no other ad takes the place of one under its floor.")
    return notes
