"""`join` and `feed`: the commands that turn log files into examples, or into Kafka's input."""

import logging
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from clickloop.config import Config
from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from clickloop.events import CLICKS
from clickloop.records import Reject
from infra.output import print_json, print_json_lines, printable
from infra.progress import progress
from infra.rejects import RejectFile, RejectTally
from infra.times import time_span
from stream.files.cut import Cut
from stream.files.feed import Feed
from stream.files.file_join import FileJoin
from stream.files.logs import Logs, SortedLogs
from stream.files.placeholders import placeholders

_USES = {"train": "training", "feed": "sending"}

_log = logging.getLogger("clickloop")


def read_logs(config: Config, arguments: Namespace, reject: Callable[[Reject], None]) -> SortedLogs:
    """Cuts the logs as the arguments ask, and shows progress as they are read and then used."""
    given = vars(arguments)
    span = time_span(given.get("cut_since"), given.get("cut_until"), "--since")
    wanted = Logs(arguments.files, arguments.clicks, Cut(*span, given.get("sample") or 1.0))
    labels = {"read": "reading", "use": _USES.get(given.get("command", ""), "joining")}
    hidden = given.get("command") == "join" and sys.stdout.isatty()
    logs = SortedLogs(
        config, wanted, reject, lambda phase, total: progress(labels[phase], total, hidden)
    )
    if logs.click_files and not arguments.clicks:
        _log.info("by their names, these hold clicks: %s", _few(list(logs.click_files)))
    if not logs.pages:
        cut = " within --since, --until and --sample" * bool(logs.left_out)
        raise ClickloopError(f"no usable page is in {_few(arguments.files)}{cut}")
    _log.info("read %s rows", f"{logs.rows:,}")
    for user_id in placeholders(logs.users):
        _log.warning(
            "user %r has %.0f%% of the pages: if it stands for many, list it in source.anonymous",
            *(user_id, 100 * logs.users[user_id] / logs.users.total()),
        )
    return logs


def _few(paths: Sequence[str]) -> str:
    return printable(", ".join(paths[:3])) + f" and {len(paths) - 3:,} more" * (len(paths) > 3)


def feed_options(arguments: Namespace) -> list[str]:
    """The part of a command line that names these logs and their cut, to end `feed`'s with."""
    options = [("clicks", path) for path in arguments.clicks]
    options += [("since", arguments.cut_since), ("until", arguments.cut_until)]
    options += [("sample", arguments.sample)]
    return [f"--{name}={value}" for name, value in options if value] + ["--", *arguments.files]


def require_clicks(logs: SortedLogs) -> None:
    if not logs.counts[CLICKS]:
        raise ClickloopError(
            "the logs hold no click to learn from: add --clicks FILE, "
            "or name the label's column in source.clicked"
        )


def reject_file(config: Config) -> RejectFile:
    return RejectFile(config.home / "rejects.jsonl")


def row_counts(logs: SortedLogs, repeated: int, rejected: int) -> dict[str, int]:
    """What became of the rows, given what the next step has dropped. They add up to all."""
    unused = {
        "rejected": logs.rejected + rejected,
        "repeated": logs.repeated_rows + repeated,
        "left out": logs.left_out,
        "excluded": logs.excluded,
    }
    return {"used": logs.rows - sum(unused.values())} | unused


def _log_rows(rows: dict[str, int]) -> None:
    parts = [f"{n:,} {fate}" for fate, n in rows.items() if n or fate in ("used", "rejected")]
    _log.info("of %s rows: %s", f"{sum(rows.values()):,}", ", ".join(parts))


def log_join(logs: SortedLogs, joiner: FileJoin) -> None:
    counts = joiner.counts
    parts = [f"{counts[name]:,} {name}" for name in ("pages", "examples", "clicks")]
    _log.info("joined %s", ", ".join(parts))
    if joiner.finished:
        repeats = counts["repeated_pages"] + counts["repeated_clicks"]
        _log_rows(row_counts(logs, repeats, counts["rejected"]))
    if not counts["pages"]:
        raise ClickloopError("every page was rejected or excluded")


def join(arguments: Namespace) -> None:
    config = load_config()
    with reject_file(config) as rejects:
        logs, joiner = read_logs(config, arguments, rejects), FileJoin(config, rejects)
        print_json_lines(auction.page.readable() for auction in joiner.run(logs))
        log_join(logs, joiner)


def feed(arguments: Namespace) -> None:
    config = load_config()
    rejects = RejectTally()
    with Feed(config, rejects) as sender:
        try:
            logs = read_logs(config, arguments, sender.reject)
            if arguments.require_clicks:
                require_clicks(logs)
            sender.send(logs)
        finally:
            if rejects.count:
                _log.warning("%s", rejects.describe("Kafka (see `clickloop rejects`)"))
    pages, clicks = sender.sent
    if pages and not clicks:
        _log.warning("no click was sent, so these pages will all count as not clicked")
    if not pages:
        raise ClickloopError("every page was rejected")
    _log.info("sent %s pages and %s clicks", f"{pages:,}", f"{clicks:,}")
    _log_rows(row_counts(logs, 0, rejects.count - logs.rejected))
    if arguments.json:
        print_json({"pages": pages, "clicks": clicks, "rejects": rejects.count})
