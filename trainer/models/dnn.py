"""Embeddings into a multilayer perceptron. With HCNet, this is MemoNet."""

from torch import Tensor

from trainer.batch import Batch
from trainer.blueprint import Blueprint
from trainer.layers import mlp
from trainer.model import Model


class DNN(Model):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.mlp = mlp(self.width, blueprint.model.layers)

    def logits(self, batch: Batch) -> Tensor:
        logits: Tensor = self.mlp(self.crossed(batch, self.inputs(batch)))
        return logits
