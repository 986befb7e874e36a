"""`crosscheck`: a policy's KPIs by importance sampling, from a randomised log."""

import copy
from argparse import Namespace
from dataclasses import replace

from clickloop.config_file import load_config
from clickloop.errors import require
from infra.commands.auctions import open_auctions
from infra.output import print_json, show, table
from infra.report.whatif import kpi_cell
from simulator.crosscheck import chances_in, of_auction, of_chances
from simulator.logbook import Logbook
from simulator.settings import grid
from simulator.whatif import check, refusal, replay_of


def crosscheck(arguments: Namespace) -> None:
    config, settings = load_config(), grid(arguments.set)
    require(len(settings) == 1, "crosscheck takes one value for each setting")
    require(
        not (arguments.policy and (arguments.set or arguments.model)),
        "give either --policy, or an auction by --set and --model",
    )
    (model,), logs = open_auctions(config, arguments, [arguments.model or "logged"])
    logbook, setting = Logbook(config.auction, logs), replace(settings[0], challenger=bool(model))
    check(logbook, settings, model)
    require(logbook.has("propensity"), "importance sampling needs a propensity on each shown ad")
    if arguments.policy == "uniform":
        estimates = of_chances(logbook, chances_in((sheet.log for sheet in logbook.sheets), True))
    elif arguments.policy:
        other = copy.copy(arguments)
        other.files, other.clicks, other.since, other.until = [arguments.policy], [], None, None
        estimates = of_chances(logbook, chances_in(open_auctions(config, other, [])[1], False))
    else:
        why = refusal(logbook, setting) if logbook.has("bid") else "the log has no bids"
        require(not why, f"cannot answer: {why}; for a policy with no auction, give --policy")
        estimates = of_auction(logbook, replay_of(logbook, model, config.replay), setting)
    if arguments.json:
        print_json(estimates)
        return
    rows = [["click model", *map(kpi_cell, estimates.modelled.values())]]
    for method in estimates.kpis["cy"]:
        own = [methods[method] for methods in estimates.kpis.values()]
        cells = (f"{kpi_cell(e.value)} ({kpi_cell(e.low)} to {kpi_cell(e.high)})" for e in own)
        rows.append([method.replace("_", " ").replace("ips", "inverse propensity"), *cells])
    show(
        f"{estimates.showings:,} showings, which count as {estimates.effective_showings:,.0f} "
        "once weighted. Intervals are 95%.",
        table(["", *(kpi.upper() for kpi in estimates.kpis)], rows),
    )
