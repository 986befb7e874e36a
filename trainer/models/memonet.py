"""MemoNet: a DNN beside HCNet, which memorises every cross of two features in a hashed codebook.

Zhang and Zhang, "MemoNet: Memorizing All Cross Features' Representations Efficiently via
Multi-Hash Codebook Network for CTR Prediction", CIKM 2023.
"""

import torch
from torch import Tensor, nn

from clickloop.config import ModelConfig
from trainer.batch import Bags, Batch
from trainer.blueprint import Blueprint
from trainer.models.base import Model, mlp
from trainer.table import Table


class HCNet(nn.Module):
    """Linear memory restoring and global attentive shrinking, with one score for each pair."""

    pairs: Tensor

    def __init__(self, fields: int, sizes: ModelConfig) -> None:
        super().__init__()
        self.hashes = sizes.hashes
        self.register_buffer("pairs", torch.triu_indices(fields, fields, 1), persistent=False)
        self.codebook = Table(sizes.codewords, sizes.embedding)
        self.attention = nn.Sequential(
            nn.Linear(fields * sizes.embedding, sizes.attention),
            nn.ReLU(True),
            nn.Linear(sizes.attention, self.pairs.shape[1]),
        )
        self.restore = nn.Linear(sizes.hashes * sizes.embedding, sizes.embedding, bias=False)

    def forward(self, keys: Tensor, embedded: Tensor) -> Tensor:
        """From each field's id [N, F] and embedding [N, F * dim], its crosses [N, F * dim]."""
        codebook = self.codebook
        rows = codebook.kernels.address(keys, self.pairs, self.hashes, len(codebook.data))  # eq. 12
        scores = self.attention(embedded)  # equation 18
        shrunk = codebook.shrink(rows, self.pairs, scores, keys.shape[1])  # equation 17
        # Equation 13 is linear, so it can follow the sum, and run once a field instead of a cross.
        restored: Tensor = self.restore(shrunk)
        return restored.flatten(1)


def _keys(bags: Bags, fields: int) -> Tensor:
    """One id for each field. A set or a text is crossed as a whole."""
    keys: Tensor = bags.ids.new_zeros(bags.size * fields).index_add_(0, bags.bags, bags.ids)
    return keys.view(bags.size, fields)


class MemoNet(Model):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.hcnet = HCNet(self.fields, blueprint.sizes)
        self.mlp = mlp(2 * self.fields * blueprint.sizes.embedding, blueprint.sizes.layers)

    def forward(self, batch: Batch) -> Tensor:
        embedded = self.embed_targets(batch)
        contexts = _keys(batch.contexts, self.context_fields).index_select(0, batch.page)
        keys = torch.cat([contexts, _keys(batch.targets, self.ad_fields)], 1)
        logits: Tensor = self.mlp(torch.cat([embedded, self.hcnet(keys, embedded)], 1))
        return logits
