"""`replay`: the consumer that judges versions, or helps the one that does."""

from argparse import Namespace

import torch

from clickloop.config_file import load_config
from clickloop.metrics import serve_metrics
from clickloop.signals import Signals
from simulator.trials.consumer import ReplayConsumer
from simulator.trials.standby import turn_to_decide
from trainer.registry import Registry


def replay(arguments: Namespace, registry: Registry | None = None) -> None:
    config, signals = load_config(), Signals(arguments.drain)
    torch.set_num_threads(config.train.threads)
    serve_metrics(config, "replay")
    with turn_to_decide(config, signals) as deciding:
        if deciding:
            ReplayConsumer(config, registry or Registry(config), signals).run()
