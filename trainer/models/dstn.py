"""DSTN with interactive attention.

Ouyang et al., "Deep Spatio-Temporal Neural Networks for Click-Through Rate Prediction", KDD 2019.
Beside the target ad, it reads the ads above it and the user's clicked and unclicked ads.
"""

import torch
from torch import Tensor, nn

from trainer.batch import Auxiliary, Batch
from trainer.blueprint import Blueprint
from trainer.models.base import Model, mlp

_MAX_EXPONENT = 5.0  # the paper's weights are unbounded, and one large one would swamp the rest


class InteractiveAttention(nn.Module):
    """Equations 4 and 5. W is split in two, so that neither ad is multiplied once for each pair."""

    def __init__(self, target: int, ad: int, hidden: int) -> None:
        super().__init__()
        self.of_target = nn.Linear(target, hidden)
        self.of_ad = nn.Linear(ad, hidden, bias=False)
        self.h = nn.Linear(hidden, 1)

    def forward(self, targets: Tensor, ads: Tensor, pairs: Auxiliary) -> Tensor:
        hidden = self.of_target(targets).index_select(0, pairs.example)
        hidden = hidden.add_(self.of_ad(ads).index_select(0, pairs.ad)).relu_()
        alpha = self.h(hidden).clamp(max=_MAX_EXPONENT).exp()  # [pairs, 1]
        weighted = alpha * ads.index_select(0, pairs.ad)
        return ads.new_zeros(len(targets), ads.shape[1]).index_add_(0, pairs.example, weighted)


class DSTN(Model):
    reads_ads_above = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        sizes = blueprint.sizes
        target, ad = self.fields * sizes.embedding, self.ad_fields * sizes.embedding
        self.attention = nn.ModuleList(
            InteractiveAttention(target, ad, sizes.attention) for _ in range(3)
        )
        self.mlp = mlp(target + 3 * ad, sizes.layers)

    def forward(self, batch: Batch) -> Tensor:
        targets = self.embed_targets(batch)
        pooled = [
            attend(targets, self.embeddings(kind.ads, self.ad_fields), kind)
            for attend, kind in zip(self.attention, batch.auxiliary, strict=True)
        ]
        logits: Tensor = self.mlp(torch.cat([targets, *pooled], 1))  # equation 6
        return logits
