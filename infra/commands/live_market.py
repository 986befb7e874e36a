"""`market --live`: the closed loop's users. Halfway through, their tastes shift."""

import contextlib
import logging
import time
from argparse import Namespace

import torch

from clickloop.config_file import load_config
from clickloop.signals import Signals
from serving.histories import Histories
from serving.ranker import Ranker
from simulator.synthetic.live import Client, LiveMarket
from simulator.synthetic.market import Market
from simulator.synthetic.scoreboard import Scoreboard
from trainer.registry import Registry

_ROUND = 1000  # requests
_SHIFT, _SPOIL = 0.5, 0.78  # of the way through

_log = logging.getLogger("clickloop")


def play(arguments: Namespace) -> None:
    config, signals, board = load_config(), Signals(), Scoreboard(1)
    torch.set_num_threads(1)
    world = Market(abs(arguments.seed), users=5000, candidates=24)
    live, started = LiveMarket(config, world, Client(config).post), time.monotonic()

    def progress() -> float:
        passed = (time.monotonic() - started) / arguments.seconds if arguments.seconds else 0
        return float(max(live.requests / arguments.requests, passed))

    with contextlib.closing(Histories(config)) as histories:
        while progress() < 1 and not signals.stop:
            if board.shifted is None and progress() >= _SHIFT:
                world.shift_tastes()
                frozen = Ranker(config, histories)  # never refreshed
                frozen.swapper.roster = roster = frozen.swapper.roster._replace(canary=None)
                live.frozen, board.shifted = frozen, live.requests
                board.frozen = roster.champion.name if roster.crowned and roster.champion else None
            if board.spoiled is None and progress() >= _SPOIL:
                board.spoiled = max(Registry(config).versions(), default=0) + 2  # not yet begun
                board.write(config.home)
            board.rounds.append(live.play(min(_ROUND, arguments.requests - live.requests)))
            board.write(config.home)
            if arguments.rate:
                time.sleep(max(0, started + live.requests / arguments.rate - time.monotonic()))
        live.finish()
    _log.info("made %s requests", f"{live.requests:,}")
