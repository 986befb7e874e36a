"""`train`: the trainer, on the examples topic or on files."""

import contextlib
import logging
from argparse import Namespace
from pathlib import Path

from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka
from clickloop.metrics import serve_metrics
from clickloop.signals import Signals
from infra.commands.logs import log_join, read_logs, reject_file, require_clicks
from infra.output import print_json, show
from infra.summary import Summary
from stream.file_join import FileJoin
from trainer.lock import sole
from trainer.registry import Registry

_log = logging.getLogger("clickloop")


def train(arguments: Namespace, registry: Registry | None = None) -> None:
    config = load_config()
    registry = registry or Registry(config)
    with sole(registry.folder, "trainer"), contextlib.ExitStack() as stack:
        before = max(registry.versions(), default=0)
        rejects = reject_file(config)
        if arguments.files:
            stack.enter_context(rejects)
            logs = read_logs(config, arguments, rejects)
            require_clicks(logs)
        signals = Signals(arguments.drain)

        from trainer import sources  # only now, so that a mistake above is reported at once
        from trainer.guard import ClickRate
        from trainer.predictions import Predictions
        from trainer.training import Training

        training = Training(config, registry)
        _log.info("training %s on %s", " and ".join(config.train.models), training.lineup.device)
        if arguments.accept_click_rate:
            training.click_rate = ClickRate()
        if arguments.predictions:
            _refuse_to_overwrite_logs(arguments)
            predictions = Predictions(Path(arguments.predictions), config.train.models)
            training.on_scores = stack.enter_context(contextlib.closing(predictions))
        if arguments.files:
            joiner = FileJoin(config, rejects)
            names = [f"files {fingerprint}" for fingerprint in logs.fingerprints]
            if config.source.time:
                training.read_from(names[-1])
            else:
                training.read_timeless(names)
            sources.train_on_pages(training, (a.page for a in joiner.run(logs)), signals)
            log_join(logs, joiner)
            if not training.newest and not signals.stop:
                raise ClickloopError("no click matched a page, so no version was made")
        else:
            serve_metrics(config, "trainer")
            while sources.train_on_topic(training, Kafka(config), registry, signals):
                _log.info("going back, as `clickloop models rollback` asked")
                on_scores = training.on_scores
                del training  # first, so that two sets of tables are never in memory
                training = Training(config, registry)
                training.on_scores = on_scores
        if training.dropped:
            _log.warning(
                "%s examples were not learned, as their click rate was so unusual; to learn all "
                "logs as they are, set train.click_rate_change = 0",
                f"{training.dropped:,}",
            )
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
