"""`feed --topics`: reshapes another team's topics into the join's input."""

import logging
from argparse import Namespace

from clickloop.config_file import load_config
from clickloop.metrics import serve_metrics
from clickloop.records import Reject
from clickloop.signals import Signals
from infra.output import print_json, printable
from infra.rejects import RejectTally
from stream.adapter.driver import Adapter

_log = logging.getLogger("clickloop")


def feed(arguments: Namespace) -> None:
    config, rejects = load_config(), RejectTally()

    def reject(record: Reject) -> None:
        rejects(record)
        if rejects.count == 1:
            _log.warning("the first reject is %s", printable(f"{record.origin}: {record.reason}"))

    adapter = Adapter(config, reject)
    signals = Signals(arguments.drain)
    serve_metrics(config, "adapter")
    adapter.run(signals)
    if rejects.count:
        _log.warning("%s", rejects.describe("Kafka (see `clickloop rejects`)"))
    counts = {
        key: adapter.counts[key] for key in ("records", "pages", "clicks", "repeats", "rejects")
    }
    if counts["pages"] and not counts["clicks"]:
        _log.warning("no click was sent: check adapter.clicks, or source.clicked")
    _log.info(
        "%s",
        "read {records:,} records, and sent {pages:,} pages and {clicks:,} clicks".format(**counts),
    )
    if arguments.json:
        print_json(counts)
