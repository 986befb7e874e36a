"""`replay`: the consumer that judges versions."""

from argparse import Namespace

import torch

from clickloop.config_file import load_config
from clickloop.metrics import serve_metrics
from clickloop.signals import Signals
from simulator.consumer import ReplayConsumer
from trainer.lock import sole
from trainer.registry import Registry


def replay(arguments: Namespace) -> None:
    config = load_config()
    torch.set_num_threads(config.train.threads)
    with sole(Registry(config).folder, "replay"):
        consumer = ReplayConsumer(config, Signals(arguments.drain))
        serve_metrics(config, "replay")
        consumer.run()
