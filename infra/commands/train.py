"""`train`: the trainer, on the examples topic or on files."""

import contextlib
import logging
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from clickloop.config import Config
from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka
from clickloop.metrics import serve_metrics
from clickloop.records import Page, Reject
from clickloop.signals import Signals
from infra.logs import log_join, read_logs, reject_file, require_clicks
from infra.output import print_json, show
from infra.rejects import RejectFile, RejectTally
from infra.summary import Summary
from stream.files.file_join import FileJoin
from stream.files.logs import SortedLogs
from trainer.distributed.ranks import Ranks, launched
from trainer.lock import sole
from trainer.registry import Registry

_GAINFUL = 512  # examples for each rank in a step; with fewer, its fixed costs dominate

_log = logging.getLogger("clickloop")


def train(arguments: Namespace, registry: Registry | None = None) -> None:
    config = load_config()
    with launched(config.train) as ranks:
        if not ranks.first:
            _log.setLevel(logging.ERROR)  # it would only repeat the first
        _train(config, arguments, registry or Registry(config), ranks)


def _train(config: Config, arguments: Namespace, registry: Registry, ranks: Ranks) -> None:
    options = bool(arguments.files), bool(arguments.predictions), arguments.accept_click_rate
    ranks.require_same(repr(options), "arguments")
    with contextlib.ExitStack() as stack:
        before, rejects = 0, reject_file(config)
        if ranks.first:
            stack.enter_context(sole(registry.folder, "trainer"))
            before = max(registry.versions(), default=0)
        if arguments.files:
            reject = stack.enter_context(rejects) if ranks.first else RejectTally()
            logs = read_logs(config, arguments, reject, hashed=True)
            require_clicks(logs)
        signals = Signals(arguments.drain)

        from trainer import sources  # only now, so that a mistake above is reported at once
        from trainer.guard import ClickRate
        from trainer.predictions import Predictions
        from trainer.training import Training

        training = Training(config, registry, ranks)
        where = f"{training.lineup.device}" + f", in {ranks.size} ranks" * (ranks.size > 1)
        _log.info("training %s on %s", " and ".join(config.train.models), where)
        if ranks.size > 1 and config.train.batch < (gainful := _GAINFUL * ranks.size):
            _log.info("ranks split each batch: for speed, try train.batch = %d", gainful)
        if arguments.accept_click_rate:
            training.click_rate = ClickRate()
        if arguments.predictions and not ranks.first:
            training.on_scores = lambda *_: None  # it scores its share for the first to write
        elif arguments.predictions:
            if arguments.files:
                _refuse_to_overwrite(logs, arguments.predictions)
            predictions = Predictions(Path(arguments.predictions), config.train.models)
            training.on_scores = stack.enter_context(contextlib.closing(predictions))
        resumed = False
        if arguments.files:
            names = [f"files/2 {fingerprint}" for fingerprint in logs.fingerprints]
            if (source := training.position.source).startswith("files "):  # of unhashed features
                unhashed = read_logs(config, arguments, RejectTally()).fingerprints
                renamed = {f"files {old}": new for old, new in zip(unhashed, names, strict=True)}
                training.position.source = renamed.get(source, source)
            resumed = training.position.source == names[-1] and not training.position.floor[0]
            if config.source.time:
                training.read_from(names[-1])
            else:
                training.read_timeless(names)
            with _own_pages(config, logs, rejects, ranks) as pages:
                sources.train_on_pages(training, pages, signals)
            if not training.newest and not signals.stop:
                raise ClickloopError("no click matched a page, so no version was made")
        else:
            if ranks.first:
                serve_metrics(config, "trainer")
            while sources.train_on_topic(training, Kafka(config), registry, signals):
                _log.info("going back, as `clickloop models rollback` asked")
                on_scores = training.on_scores
                del training  # first, so that two sets of tables are never in memory
                training = Training(config, registry, ranks)
                training.on_scores = on_scores
        if training.dropped:
            _log.warning(
                "%s examples were not learned, as their click rate was so unusual; to learn all "
                "logs as they are, set train.click_rate_change = 0",
                f"{training.dropped:,}",
            )
        if training.skipped and resumed:
            _log.info("%s of these examples had been learned already", f"{training.skipped:,}")
        elif training.skipped:
            _log.warning(
                "skipped %s examples, as %s has learned up to their time; to learn them, "
                "start afresh with another `registry`",
                *(f"{training.skipped:,}", registry.url),
            )
    if ranks.first:
        summary = Summary.of(registry, before, rejects.count)
        if arguments.json:
            print_json(summary.json())
        else:
            show(*summary.parts())
        sys.stdout.flush()
    stopped = ranks.any(signals.stop)[0]  # none exits sooner, or torchrun would end the first
    if stopped and arguments.files:
        raise KeyboardInterrupt


@contextlib.contextmanager
def _own_pages(
    config: Config, logs: SortedLogs, rejects: RejectFile, ranks: Ranks
) -> Iterator[Iterator[Page]]:
    """Joins the events of a rank's own users. The first then reports for all the joins."""
    from trainer.distributed.shares import owner

    for_first: list[Reject] = []
    joiner = FileJoin(config, rejects if ranks.first else for_first.append)
    own = (event for event in logs if owner(event.data, ranks.size) == ranks.rank)
    yield joiner.pages(own if ranks.size > 1 else logs)
    kind = tuple[dict[str, int], list[Reject]]
    joiner.finished = not ranks.any(not joiner.finished)[0]
    for rank, (counts, theirs) in enumerate(ranks.gather((joiner.counts, for_first), kind)):
        if rank != ranks.rank:
            joiner.counts.update(counts)
        for reject in theirs if ranks.first else ():
            rejects(reject)
    log_join(logs, joiner)


def _refuse_to_overwrite(logs: SortedLogs, predictions: str) -> None:
    inputs = {Path(path).resolve() for path in (*logs.page_files, *logs.click_files)}
    if Path(predictions).resolve() in inputs:
        raise ClickloopError(f"--predictions would overwrite the log {predictions}")
