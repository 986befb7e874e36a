"""Ouyang et al., "Deep Spatio-Temporal Neural Networks for Click-Through Rate Prediction", 2019.

Beside the target ad, DSTN reads the ads above it and the user's clicked and unclicked ads. Each
kind is summed under weights, one for each pair of an example and an auxiliary ad.
"""

from collections.abc import Iterator

from torch import Tensor, nn

from clickloop.model_config import AUXILIARY
from trainer.batch import Auxiliary, Batch
from trainer.blueprint import Blueprint
from trainer.kernels.pairs import scores, sums
from trainer.layers import Inputs, Linear, mlp, two_layers
from trainer.model import Model

MAX_EXPONENT = 5.0  # the paper's weights are unbounded, and one large one would swamp the rest


class Pooling(nn.Module):
    """Section 2.3."""

    def __init__(self, *_: int) -> None:
        super().__init__()

    def forward(self, targets: Inputs, ads: Tensor, pairs: Auxiliary) -> Tensor:
        return ads.new_ones(len(pairs.ad))


class SelfAttention(nn.Module):
    """Equation 3: a softmax over each example's own ads."""

    def __init__(self, _: int, ad: int, hidden: int) -> None:
        super().__init__()
        self.f = two_layers(ad, hidden, 1)

    def forward(self, targets: Inputs, ads: Tensor, pairs: Auxiliary) -> Tensor:
        beta, zeros = (
            self.f(ads).view(-1).index_select(0, pairs.ad),
            ads.new_zeros(len(targets.own)),
        )
        top = zeros.scatter_reduce(0, pairs.example, beta.detach(), "amax", include_self=False)
        powers: Tensor = (beta - top[pairs.example]).exp()
        return powers / zeros.index_add(0, pairs.example, powers).index_select(0, pairs.example)


class InteractiveAttention(nn.Module):
    """Equation 5. W is split in two, so that neither ad is multiplied once for each pair."""

    def __init__(self, target: int, ad: int, hidden: int) -> None:
        super().__init__()
        self.of_target = Linear(target, hidden)
        self.of_ad = nn.Linear(ad, hidden, bias=False)
        self.h = nn.Linear(hidden, 1)

    def forward(self, targets: Inputs, ads: Tensor, pairs: Auxiliary) -> Tensor:
        exponents = scores(self.of_target(targets), self.of_ad(ads), self.h.weight.view(-1), pairs)
        return (exponents + self.h.bias).clamp(max=MAX_EXPONENT).exp()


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

    def attend(self, batch: Batch, targets: Inputs) -> Iterator[tuple[Auxiliary, Tensor, Tensor]]:
        """For each kind that is read: its pairs, its ads' embeddings, and the pairs' weights."""
        for kind, attention in self.attention.items():
            pairs = batch.auxiliary[AUXILIARY.index(kind)]
            ads = self.embeddings(pairs.ads, self._ad_fields)
            yield pairs, ads, attention(targets, ads, pairs)

    def logits(self, batch: Batch) -> Tensor:
        targets = self.inputs(batch)
        inputs, parts = self.crossed(batch, targets), []
        for pairs, ads, alpha in self.attend(batch, targets):
            parts.append(sums(alpha, ads, pairs, len(targets.own)))  # equation 4
        logits: Tensor = self.mlp(inputs.extended(parts))  # equation 6
        return logits
