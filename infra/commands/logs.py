"""`join` and `feed`: the commands that turn log files into examples, or into Kafka's input."""

import logging
from argparse import Namespace
from collections.abc import Callable

from clickloop.config import Config
from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from clickloop.events import CLICKS
from clickloop.records import Reject
from infra.output import print_json, print_json_lines
from infra.rejects import RejectFile, RejectTally
from stream.feed import Feed
from stream.file_join import FileJoin
from stream.logs import Logs, SortedLogs

_log = logging.getLogger("clickloop")


def read_logs(config: Config, arguments: Namespace, reject: Callable[[Reject], None]) -> SortedLogs:
    logs = SortedLogs(config, Logs(arguments.files, arguments.clicks), reject)
    if not logs.pages:
        raise ClickloopError(f"no usable page is in {', '.join(arguments.files)}")
    _log.info("read %s rows", f"{logs.rows:,}")
    return logs


def require_clicks(logs: SortedLogs) -> None:
    if not logs.counts[CLICKS]:
        raise ClickloopError(
            "the logs hold no click to learn from: add --clicks FILE, "
            "or name the label's column in source.clicked"
        )


def reject_file(config: Config) -> RejectFile:
    return RejectFile(config.home / "rejects.jsonl")


def log_join(logs: SortedLogs, joiner: FileJoin) -> None:
    counts = joiner.counts
    repeats = counts["repeated_pages"] + counts["repeated_clicks"] + logs.repeated_rows
    parts = [f"{counts[name]:,} {name}" for name in ("pages", "examples", "clicks")]
    parts += [f"{repeats:,} repeats dropped"] * bool(repeats)
    parts += [f"{counts['excluded']:,} events excluded"] * bool(counts["excluded"])
    _log.info("joined %s", ", ".join(parts))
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
    if arguments.json:
        print_json({"pages": pages, "clicks": clicks, "rejects": rejects.count})
