"""Wang et al., "MaskNet", DLP-KDD 2021, with its blocks in series."""

from itertools import pairwise

from torch import Tensor, nn

from trainer.batch import Batch
from trainer.blueprint import Blueprint
from trainer.layers import Origins, logit, two_layers
from trainer.model import Model


class MaskNet(Model):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        dim, widths = blueprint.model.embedding, [self.width, *blueprint.model.layers]
        self.origins = Origins(self.width // dim, dim, 0.3)
        self.norm = nn.LayerNorm(dim)
        self.masks = nn.ModuleList(two_layers(self.width, width, width) for width in widths[:-1])
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(old, new, bias=False), nn.LayerNorm(new), nn.ReLU())
            for old, new in pairwise(widths)
        )
        self.logit = logit(widths[-1])

    def logits(self, batch: Batch) -> Tensor:
        vectors = self.origins(self.with_crosses(batch, self.embed(batch)))
        state = self.norm(vectors).flatten(1)
        for mask, block in zip(self.masks, self.blocks, strict=True):
            state = block(mask(vectors.flatten(1)) * state)
        logits: Tensor = self.logit(state)
        return logits
