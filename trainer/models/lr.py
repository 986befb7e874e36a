"""Logistic regression."""

import torch
from torch import Tensor, nn

from trainer.batch import Batch
from trainer.blueprint import Blueprint
from trainer.model import Model


class LR(Model):
    deep = False
    embeds = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.bias = nn.Parameter(torch.zeros(()))

    def logits(self, batch: Batch) -> Tensor:
        return self.bias + self.embed(batch).sum(1)
