"""`tune`: searches the earlier requests for the best settings, and tries them on the later."""

import itertools
from argparse import Namespace
from pathlib import Path

from clickloop.config_file import load_config
from clickloop.errors import require
from infra.commands.auctions import open_auctions
from infra.commands.whatif import as_json, fidelity, show_answers
from infra.output import print_json, show
from infra.report.whatif import write_tuning
from simulator.auction_log import AuctionLog
from simulator.logbook import Logbook
from simulator.spool import Spool
from simulator.trials.gate import infidelity
from simulator.tune import Goal, explore, parse_ranges, usual_ranges
from simulator.whatif import answer, check, replay_of

_SEARCHED = 0.6  # of the requests


def tune(arguments: Namespace) -> None:
    config, limits = load_config(), (arguments.at_least, arguments.at_most)
    if not any(limits):
        limits = (["rpm=-1%" if arguments.maximize == "cy" else "cy=-1%"], [])
    goal, ranges = Goal.parse(arguments.maximize, *limits), parse_ranges(arguments.vary)
    (model,), logs = open_auctions(config, arguments, [arguments.model or "logged"])
    spool: Spool[AuctionLog] = Spool()
    unreadable: list[AuctionLog] = []  # they have no times, so count against the search
    for log in logs:
        (spool if len(log.times) else unreadable).append(log)
    require(len(spool) > 1, "there are too few requests both to search and to confirm")
    parts = iter(spool)
    searched = itertools.islice(parts, round(_SEARCHED * len(spool)))
    earlier = Logbook(config.auction, itertools.chain(searched, unreadable))
    check(earlier, [], model)
    require(
        earlier.has("bid"), "cannot answer: the log has no bids, so there is no auction to tune"
    )
    replay = replay_of(earlier, model, config.replay)
    best, tried = explore(
        goal,
        ranges or usual_ranges(earlier),
        lambda settings: answer(earlier, settings, model, config.replay, replay=replay),
    )
    answered = [own for own in tried if own.verdict != "refused"]
    require(bool(answered), f"cannot answer: {tried[0].reason}")
    verdict, confirmed = "reject", None
    reason = f"none of {len(answered)} settings raises {goal.kpi.upper()} within the limits"
    if fault := infidelity(answered[0].evidence):
        verdict, reason = "withheld", fault
    elif all(own.verdict == "withheld" for own in answered):
        verdict, reason = "withheld", answered[0].reason
    elif best:
        (confirmed,) = answer(Logbook(config.auction, parts), [best.setting], model, config.replay)
        later = f"on {confirmed.evidence.requests:,} later requests"
        if confirmed.verdict in ("withheld", "refused"):
            verdict, reason = "withheld", confirmed.reason
        elif goal.met_by(confirmed.evidence):
            verdict, reason = "promote", f"confirmed {later}"
        else:
            reason = f"it did not meet the goal {later}"
        confirmed.verdict, confirmed.reason = verdict, reason
    path = Path(arguments.out or config.home / "tune.html").absolute()
    write_tuning(path, goal, answered, best, confirmed, f"{verdict}: {reason}")
    if arguments.json:
        result = {"goal": str(goal), "verdict": verdict, "reason": reason}
        print_json(
            result
            | {
                "settings": best and best.settings(),
                "fidelity": fidelity(answered[0].evidence),
                "searched": best and as_json(best),
                "confirmed": confirmed and as_json(confirmed),
                "tried": [as_json(own) for own in answered],
                "report": str(path),
            }
        )
        return
    show(f"Goal: {goal}. Tried {len(answered)} settings on {earlier.requests:,} requests.")
    if confirmed and confirmed.evidence.delta:
        show("", "The best of them, on the later requests:")
        show_answers(confirmed.evidence, [confirmed])
    show("", f"{verdict}: {reason}", f"Report: {path}")
