"""The auctions and the models that `whatif`, `tune` and `crosscheck` work on."""

import contextlib
import logging
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence

from clickloop.config import Config
from clickloop.errors import require
from clickloop.kafka import Kafka
from clickloop.records import Auction
from infra.logs import log_join, read_logs, reject_file, require_clicks
from infra.times import time_span
from simulator.auction_log import AuctionLog, Rebuilder
from simulator.contenders import Contender, Shadow, Version, newest_counters
from simulator.trials.auction_topic import auctions_between
from stream.files.file_join import FileJoin
from trainer.registry import Registry

_log = logging.getLogger("clickloop")


def open_auctions(
    config: Config, arguments: Namespace, names: Sequence[str], by: str = ""
) -> tuple[list[Contender | None], Iterator[AuctionLog]]:
    """None stands for the logged scores. Requests that a model has learned are left out."""
    span, registry = time_span(arguments.since, arguments.until, "--since"), Registry(config)
    models: dict[str, Contender | None] = {}
    manifests, fields = [], None
    for given in names or ["logged"]:
        if given in ("logged", "shadow"):
            models[given] = Shadow() if given == "shadow" else None
            continue
        name, manifest = registry.find(given)
        import torch

        torch.set_num_threads(config.train.threads)
        models[name] = Version.load(registry, manifest, name)
        manifests.append(manifest)
        fields = fields | manifest.fields if fields else manifest.fields
    learned = max((manifest.position.last for manifest in manifests), default=(0, ""))
    rebuild = Rebuilder(fields, newest_counters(registry, manifests, config.join.window), by)

    counts: Counter[str] = Counter()

    def wanted() -> Iterator[Auction]:
        kept = known = 0
        for auction in _auctions(config, arguments, span, counts):
            page = auction.page
            if page.labelled and span[0] <= page.time < span[1]:
                is_new = (page.time, page.request_id) > learned
                kept, known = kept + is_new, known + (not is_new)
                if is_new:
                    yield auction
        require(
            bool(kept or not known),
            f"all {known:,} requests are no later than what the model has learned, and would "
            "flatter it: give later logs, or an earlier version",
        )
        require(bool(kept), "no request lies in that span of time")
        counts["kept"] = kept
        if known:
            _log.info("left out %s requests that a model may have learned", f"{known:,}")

    def logs() -> Iterator[AuctionLog]:
        yield from rebuild(wanted())
        if counts["rejected_pages"]:
            yield rebuild.unreadable(counts["rejected_pages"] * counts["kept"] // counts["pages"])

    return list(models.values()), logs()


def _auctions(
    config: Config, arguments: Namespace, span: tuple[int, int], counts: Counter[str]
) -> Iterator[Auction]:
    if not arguments.files:
        with contextlib.closing(auctions_between(Kafka(config), *span)) as auctions:
            yield from auctions
        return
    with reject_file(config) as rejects:
        logs, joiner = read_logs(config, arguments, rejects), FileJoin(config, rejects)
        require_clicks(logs)
        yield from joiner.run(logs)
        log_join(logs, joiner)
        counts.update(joiner.counts)
        counts["rejected_pages"] += logs.rejected_pages
