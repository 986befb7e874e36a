"""Wang et al., "DCN V2", WWW 2021, with the cross network beside the deep one."""

import torch
from torch import Tensor, nn

from trainer.batch import Batch
from trainer.blueprint import Blueprint
from trainer.layers import hidden, logit
from trainer.model import Model


class DCN(Model):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        width, config = self.width, blueprint.model
        self.cross = nn.ModuleList(nn.Linear(width, width) for _ in range(config.cross_layers))
        self.hidden = hidden(width, config.layers)
        self.logit = logit(width + [width, *config.layers][-1])

    def logits(self, batch: Batch) -> Tensor:
        crossed = first = self.with_crosses(batch, self.embed(batch))
        for layer in self.cross:
            crossed = first * layer(crossed) + crossed
        logits: Tensor = self.logit(torch.cat([crossed, self.hidden(first)], 1))
        return logits
