"""DSTN-I in plain PyTorch, on padded lists, with its attention's first layer split in two."""

import torch
from torch import nn

from clickloop.model_config import AUXILIARY, ModelConfig


class PlainDSTN(nn.Module):
    def __init__(self, fields: int, ad_fields: int, config: ModelConfig) -> None:
        super().__init__()
        target, ad, hidden = (
            fields * config.embedding,
            ad_fields * config.embedding,
            config.attention,
        )
        self.embeddings = nn.Embedding(config.rows, config.embedding, padding_idx=0, sparse=True)
        nn.init.normal_(self.embeddings.weight[1:], std=0.01)
        self.of_target = nn.ModuleList(nn.Linear(target, hidden) for _ in AUXILIARY)
        self.of_ad = nn.ModuleList(nn.Linear(ad, hidden, bias=False) for _ in AUXILIARY)
        self.h = nn.ModuleList(nn.Linear(hidden, 1) for _ in AUXILIARY)
        layers, width = [], target + len(AUXILIARY) * ad
        for size in config.layers:
            layers, width = [*layers, nn.Linear(width, size), nn.ReLU()], size
        self.mlp = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, ids: torch.Tensor, *lists: torch.Tensor) -> torch.Tensor:
        """From ids [N, F] and each kind's ads [N, longest, ad fields]. Padding embeds as zeros."""
        parts = [target := self.embeddings(ids).flatten(1)]
        for own, of_target, of_ad, h in zip(lists, self.of_target, self.of_ad, self.h, strict=True):
            ads = self.embeddings(own).flatten(2)
            alpha = h((of_target(target)[:, None] + of_ad(ads)).relu()).clamp(max=5).exp()
            parts.append((alpha * ads).sum(1))
        return self.mlp(torch.cat(parts, 1))[:, 0]
