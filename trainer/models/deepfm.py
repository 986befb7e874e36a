"""Guo et al., "DeepFM", IJCAI 2017: an FM and a DNN on the same embeddings."""

from torch import Tensor

from trainer.batch import Batch
from trainer.blueprint import Blueprint
from trainer.layers import Origins, mlp, pairwise_products
from trainer.model import Model
from trainer.table import Table


class DeepFM(Model):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.linear = Table(blueprint.model.rows, 1)
        self.embeddings.pace = 0.35  # products of every pair add up quickly
        self.origins = Origins(self.fields, blueprint.model.embedding, 0.01)
        self.mlp = mlp(self.width, blueprint.model.layers)

    def logits(self, batch: Batch) -> Tensor:
        embedded = self.embed(batch)
        deep: Tensor = self.mlp(self.with_crosses(batch, embedded))
        linear = self.embed(batch, self.linear).sum(1)
        return linear + pairwise_products(self.origins(embedded)) + deep
