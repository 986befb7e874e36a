"""Cheng et al., "Wide & Deep Learning for Recommender Systems", DLRS 2016: LR beside a DNN."""

from torch import Tensor

from trainer.batch import Batch
from trainer.blueprint import Blueprint
from trainer.models.dnn import DNN
from trainer.table import Table


class WideDeep(DNN):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.linear = Table(blueprint.model.rows, 1)

    def logits(self, batch: Batch) -> Tensor:
        return super().logits(batch) + self.embed(batch, self.linear).sum(1)
