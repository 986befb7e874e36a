"""Ouyang et al., "Deep Spatio-Temporal Neural Networks for Click-Through Rate Prediction", 2019.

Beside the target ad, DSTN reads the ads above it and the user's clicked and unclicked ads. Each
kind is summed under weights, one for each pair of an example and an auxiliary ad.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from clickloop.model_config import AUXILIARY
from trainer.batch import Auxiliary, Batch
from trainer.blueprint import Blueprint
from trainer.layers import mlp, two_layers
from trainer.model import Model

_MAX_EXPONENT = 5.0  # the paper's weights are unbounded, and one large one would swamp the rest


class Pooling(nn.Module):
    """Section 2.3."""

    def __init__(self, *_: int) -> None:
        super().__init__()

    def forward(self, targets: Tensor, ads: Tensor, pairs: Auxiliary) -> Tensor:
        return ads.new_ones(len(pairs.ad))


class SelfAttention(nn.Module):
    """Equation 3: a softmax over each example's own ads."""

    def __init__(self, _: int, ad: int, hidden: int) -> None:
        super().__init__()
        self.f = two_layers(ad, hidden, 1)

    def forward(self, targets: Tensor, ads: Tensor, pairs: Auxiliary) -> Tensor:
        beta, zeros = self.f(ads).view(-1).index_select(0, pairs.ad), ads.new_zeros(len(targets))
        top = zeros.scatter_reduce(0, pairs.example, beta.detach(), "amax", include_self=False)
        powers: Tensor = (beta - top[pairs.example]).exp()
        return powers / zeros.index_add(0, pairs.example, powers).index_select(0, pairs.example)


class InteractiveAttention(nn.Module):
    """Equation 5. W is split in two, so that neither ad is multiplied once for each pair."""

    def __init__(self, target: int, ad: int, hidden: int) -> None:
        super().__init__()
        self.of_target = nn.Linear(target, hidden)
        self.of_ad = nn.Linear(ad, hidden, bias=False)
        self.h = nn.Linear(hidden, 1)

    def forward(self, targets: Tensor, ads: Tensor, pairs: Auxiliary) -> Tensor:
        hidden = self.of_target(targets).index_select(0, pairs.example)
        hidden = hidden.add_(self.of_ad(ads).index_select(0, pairs.ad)).relu_()
        alpha: Tensor = self.h(hidden).view(-1).clamp(max=_MAX_EXPONENT).exp()
        return alpha


_AGGREGATIONS = {"pooling": Pooling, "self": SelfAttention, "interactive": InteractiveAttention}


class DSTN(Model):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        config, self._ad_fields = blueprint.model, len(blueprint.fields.ad)
        target, ad = self.fields * config.embedding, self._ad_fields * config.embedding
        self.attention = nn.ModuleDict()
        for kind in config.auxiliary:
            self.attention[kind] = _AGGREGATIONS[config.aggregation](target, ad, config.attention)
        self.mlp = mlp(self.width + len(self.attention) * ad, config.layers)

    @property
    def reads_ads_above(self) -> bool:
        return "contextual" in self.attention

    def attend(self, batch: Batch, targets: Tensor) -> Iterator[tuple[Auxiliary, Tensor, Tensor]]:
        """For each kind that is read: its pairs, its ads' embeddings, and the pairs' weights."""
        for kind in self.attention:
            pairs = batch.auxiliary[AUXILIARY.index(kind)]
            yield pairs, *self._weigh(kind, pairs, targets)

    def _weigh(self, kind: str, pairs: Auxiliary, targets: Tensor) -> tuple[Tensor, Tensor]:
        ads = self.embeddings(pairs.ads, self._ad_fields)
        return ads, self.attention[kind](targets, ads, pairs)

    def _sum(self, kind: str, pairs: Auxiliary, targets: Tensor) -> Tensor:
        """Equation 4."""
        total = targets.new_zeros(len(targets), self._ad_fields * self.embeddings.dim)
        if not pairs.ads.size and not torch.is_grad_enabled():
            return total
        ads, alpha = self._weigh(kind, pairs, targets)
        return total.index_add_(0, pairs.example, alpha[:, None] * ads.index_select(0, pairs.ad))

    def _inputs(self, batch: Batch, targets: Tensor) -> Tensor:
        sums = (self._sum(k, batch.auxiliary[AUXILIARY.index(k)], targets) for k in self.attention)
        return torch.cat([self.with_crosses(batch, targets), *sums], 1)

    def logits(self, batch: Batch) -> Tensor:
        logits: Tensor = self.mlp(self._inputs(batch, self.embed(batch)))  # equation 6
        return logits

    def passes(self, batch: Batch) -> tuple[Tensor, Callable[[Auxiliary], Tensor]]:
        """The first layer is linear, so a later pass adds only the contextual ads' part of it."""
        if not self.reads_ads_above:
            return super().passes(batch)
        (first, *rest), targets = self.mlp, self.embed(batch)
        alone, shift = first(self._inputs(batch, targets)), self.shift

        def finish(state: Tensor) -> Tensor:
            for layer in rest:
                state = layer(state)
            return state + shift

        def beneath(above: Auxiliary) -> Tensor:
            total = self._sum("contextual", above, targets)
            start = self.width + list(self.attention).index("contextual") * total.shape[1]
            weights = first.get_parameter("weight").narrow(1, start, total.shape[1])
            return finish(torch.addmm(alone, total, weights.T))

        return finish(alone.clone()), beneath
