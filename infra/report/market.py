"""The report's part on a live market, whose true revenue is known."""

from dataclasses import dataclass, replace
from itertools import pairwise

from clickloop.verdict import Verdict
from infra.report.chart import Chart, Mark
from infra.report.page import MEASURES
from simulator.synthetic.scoreboard import Scoreboard

_SIDES = ("served", "frozen", "perfect")
_MOST_POINTS = 60


@dataclass
class MarketView:
    board: Scoreboard
    chart: Chart
    sides: list[str]
    spoiled: list[Verdict]


def view_market(board: Scoreboard, verdicts: list[Verdict]) -> MarketView:
    series: dict[str, list[Mark]] = {side: [] for side in _SIDES}
    size = 1 + len(board.rounds) // _MOST_POINTS
    for rounds in board.phases():
        for start in range(0, len(rounds), size):
            span = rounds[start : start + size]
            for side in span[0].rpm:
                rpm, requests = sum(own.rpm[side] for own in span) / len(span), span[-1].requests
                note = f"{side} at {requests:,} requests: {rpm:,.1f}"
                series[side].append(Mark(requests, rpm, rpm, rpm, note))
    series = {side: marks for side, marks in series.items() if marks}
    crownings = [(b.requests, b.model) for a, b in pairwise(board.rounds) if b.model != a.model]
    chart = Chart(MEASURES["rpm"], "requests", series, 0, "count", "number")
    chart = replace(chart, width=1140, height=330)
    chart.limit, chart.flags = board.shifted, [(at, name or "") for at, name in crownings[-40:]]
    spoiled = [verdict for verdict in verdicts if verdict.model.endswith(f"/{board.spoiled}")]
    return MarketView(board, chart, list(series), spoiled)
