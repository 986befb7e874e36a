"""`feed`: log files to Kafka's input topics."""

import logging
from argparse import Namespace

from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from infra.logs import log_rows, read_logs, require_clicks, row_counts
from infra.output import print_json
from infra.rejects import RejectTally
from stream.files.feed import Feed

_log = logging.getLogger("clickloop")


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
    log_rows(row_counts(logs, 0, rejects.count - logs.rejected))
    if arguments.json:
        print_json({"pages": pages, "clicks": clicks, "rejects": rejects.count})


def feed_options(arguments: Namespace) -> list[str]:
    """The part of a command line that names these logs and their cut, to end `feed`'s with."""
    options = [("clicks", path) for path in arguments.clicks]
    options += [("since", arguments.cut_since), ("until", arguments.cut_until)]
    options += [("sample", arguments.sample)]
    return [f"--{name}={value}" for name, value in options if value] + ["--", *arguments.files]
