"""Rendle, "Factorization Machines", ICDM 2010."""

import torch
from torch import Tensor, nn

from trainer.batch import Batch
from trainer.blueprint import Blueprint
from trainer.layers import Origins, pairwise_products
from trainer.model import Model
from trainer.table import Table


class FM(Model):
    deep = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.bias = nn.Parameter(torch.zeros(()))
        self.linear = Table(blueprint.model.rows, 1)
        self.embeddings.pace = 0.35  # products of every pair add up quickly
        self.origins = Origins(self.fields, blueprint.model.embedding, 0.01)

    def logits(self, batch: Batch) -> Tensor:
        products = pairwise_products(self.origins(self.embed(batch)))
        return self.bias + self.embed(batch, self.linear).sum(1) + products
