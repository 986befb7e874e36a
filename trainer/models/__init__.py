"""The click models, by the names that `train.models` uses."""

from trainer.models.base import Model
from trainer.models.dstn import DSTN
from trainer.models.memonet import MemoNet

MODELS: dict[str, type[Model]] = {"dstn": DSTN, "memonet": MemoNet}

__all__ = ["MODELS", "Model"]
