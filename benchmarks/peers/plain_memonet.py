"""MemoNet-L in plain PyTorch, with sparse gradients and each cross made once."""

import torch
from torch import nn

from clickloop.model_config import ModelConfig

_PRIMES = (2_654_435_761, 2_246_822_519, 3_266_489_917, 668_265_263)


class PlainMemoNet(nn.Module):
    def __init__(self, fields: int, config: ModelConfig) -> None:
        super().__init__()
        dim, self.config = config.embedding, config
        self.first, self.second = torch.triu_indices(fields, fields, 1)
        self.embeddings = nn.Embedding(config.rows, dim, sparse=True)
        self.codebook = nn.Embedding(config.codewords, dim, sparse=True)
        for table in (self.embeddings, self.codebook):
            nn.init.normal_(table.weight, std=0.01)
        self.restore = nn.Linear(config.hashes * dim, dim, bias=False)
        self.attention = nn.Sequential(
            nn.Linear(fields * dim, config.attention),
            nn.ReLU(),
            nn.Linear(config.attention, len(self.first)),
        )
        layers, width = [], 2 * fields * dim
        for size in config.layers:
            layers, width = [*layers, nn.Linear(width, size), nn.ReLU()], size
        self.mlp = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        embedded = self.embeddings(ids)
        crosses = ids[:, self.first] * self.config.rows + ids[:, self.second]
        rows = crosses[..., None] * torch.tensor(_PRIMES[: self.config.hashes]) >> 16
        restored = self.restore(self.codebook(rows % self.config.codewords).flatten(2))
        weighted = restored * self.attention(embedded.flatten(1))[..., None]
        shrunk = torch.zeros_like(embedded).index_add(1, self.first, weighted)
        shrunk = shrunk.index_add(1, self.second, weighted)
        return self.mlp(torch.cat([embedded, shrunk], 1).flatten(1))[:, 0]
