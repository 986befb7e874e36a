"""`market`: synthetic traffic, ending at about the present."""

import logging
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import msgspec

from clickloop.config_file import load_config
from clickloop.duration import wall_time
from clickloop.errors import ClickloopError, require
from clickloop.events import PAGES
from clickloop.producer import Producer
from simulator.synthetic.events import INTERVAL, MarketEvents, Sent
from simulator.synthetic.market import SETTINGS, Market

_LAST_CLICK = 600_000  # milliseconds left between the last page and now
_FILES = ("impressions.jsonl", "clicks.jsonl", "clickloop.toml")


def market(arguments: Namespace) -> None:
    if arguments.live:
        from infra.commands.live_market import play  # it needs PyTorch, which loads slowly

        require(not arguments.out, "--live calls the server, so it has nothing to write to --out")
        play(arguments)
        return
    config = load_config()
    start = wall_time() - arguments.requests * INTERVAL - _LAST_CLICK
    source = MarketEvents(Market(abs(arguments.seed)), config.auction, start)
    events = source.stream(arguments.requests)
    if arguments.rate:
        events = _paced(events, arguments.rate)
    if arguments.out:
        _write(events, Path(arguments.out))
    else:
        with Producer(config) as producer:
            for sent in events:
                producer.send(sent.kind, sent.event)
            producer.end_feed(sent.time)
    logging.getLogger("clickloop").info("made %s requests", f"{arguments.requests:,}")


def _paced(events: Iterator[Sent], rate: int) -> Iterator[Sent]:
    due = time.monotonic()
    for sent in events:
        due += (sent.kind == PAGES) / rate
        if (early := due - time.monotonic()) > 0.05:
            time.sleep(early)
        yield sent


def _write(events: Iterator[Sent], folder: Path) -> None:
    paths = [folder / name for name in _FILES]
    if taken := [path for path in paths if path.exists()]:
        raise ClickloopError(f"{taken[0]} is there already: choose another folder for --out")
    folder.mkdir(parents=True, exist_ok=True)
    paths[2].write_text(SETTINGS)
    with paths[0].open("wb") as pages, paths[1].open("wb") as clicks:
        for sent in events:
            (pages, clicks)[sent.kind].write(msgspec.json.encode(sent.event) + b"\n")
