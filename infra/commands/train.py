"""`train`: the trainer, on the examples topic or on files."""

import contextlib
import logging
from argparse import Namespace
from pathlib import Path

from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from clickloop.events import CLICKS
from clickloop.kafka import Kafka
from clickloop.metrics import serve_metrics
from clickloop.signals import Signals
from infra.commands.logs import log_join, read_logs, reject_file
from infra.output import print_json, show
from infra.summary import Summary
from stream.file_join import FileJoin
from trainer.lock import sole
from trainer.registry import Registry

_log = logging.getLogger("clickloop")


def train(arguments: Namespace) -> None:
    config = load_config()
    registry = Registry(config)
    with sole(config, "trainer"), contextlib.ExitStack() as stack:
        before = max(registry.versions(), default=0)
        rejects = stack.enter_context(reject_file(config))
        if arguments.files:
            logs = read_logs(config, arguments, rejects)
            if not logs.counts[CLICKS]:
                raise ClickloopError(
                    "the logs hold no click to learn from: add --clicks FILE, "
                    "or name the label's column in source.clicked"
                )
        signals = Signals(arguments.drain)

        from trainer import sources  # only now, so that a mistake above is reported at once
        from trainer.predictions import Predictions
        from trainer.training import Training

        training = Training(config, registry)
        _log.info("training %s on %s", " and ".join(config.train.models), training.device)
        if arguments.predictions:
            _refuse_to_overwrite_logs(arguments)
            file = stack.enter_context(Path(arguments.predictions).open("w", encoding="utf-8"))
            training.on_scores = Predictions(file, config.train.models)
        if arguments.files:
            joiner = FileJoin(config, rejects)
            training.read_from(f"files {logs.fingerprint}", timed=bool(config.source.time))
            sources.train_on_pages(training, (a.page for a in joiner.run(logs)), signals)
            log_join(logs, joiner)
        else:
            serve_metrics(config, "trainer")
            sources.train_on_topic(training, Kafka(config), registry, signals)
        if training.skipped:
            _log.warning(
                "skipped %s examples, as %s has learned up to their time; to learn them, "
                "start afresh with another `registry`",
                *(f"{training.skipped:,}", registry.url),
            )
    summary = Summary.of(registry, before, rejects.count)
    if arguments.json:
        print_json(summary.json())
    else:
        show(*summary.parts())
    if signals.stop and arguments.files:
        raise KeyboardInterrupt


def _refuse_to_overwrite_logs(arguments: Namespace) -> None:
    inputs = {Path(path).resolve() for path in arguments.files + arguments.clicks}
    if Path(arguments.predictions).resolve() in inputs:
        raise ClickloopError(f"--predictions would overwrite the log {arguments.predictions}")
