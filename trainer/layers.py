"""The parts that several backbones share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Inputs(NamedTuple):
    """Each example's vector. Its start, the context, may be held once for each page."""

    own: Tensor  # [examples, the rest]
    shared: tuple[Tensor, Tensor] | None = None  # each page's context, and each example's page

    def whole(self) -> Tensor:
        if self.shared is None:
            return self.own
        contexts, page = self.shared
        return torch.cat([contexts.index_select(0, page), self.own], 1)

    def extended(self, parts: Sequence[Tensor]) -> "Inputs":
        return Inputs(torch.cat([self.own, *parts], 1), self.shared) if parts else self


class Linear(nn.Linear):
    """Given `Inputs`, it multiplies a page's context once for all the page's ads."""

    def forward(self, input: Tensor | Inputs) -> Tensor:
        own, shared = input if isinstance(input, Inputs) else (input, None)
        if shared is None:
            return super().forward(own)
        contexts, page = shared
        of_context, of_own = self.weight.split([contexts.shape[1], own.shape[1]], 1)
        by_page = nn.functional.linear(contexts, of_context, self.bias)
        return by_page.index_select(0, page).addmm_(own, of_own.T)


def _linear(inputs: int, outputs: int) -> Linear:
    """He's initialisation. With PyTorch's own, small embeddings leave a network nearly linear."""
    layer = Linear(inputs, outputs)
    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    layer.bias.data *= 0.2  # not zero: with every row at zero, no ReLU would pass a gradient
    return layer


def hidden(inputs: int, layers: Sequence[int]) -> nn.Sequential:
    widths = pairwise([inputs, *layers])
    return nn.Sequential(*(part for pair in widths for part in (_linear(*pair), nn.ReLU(True))))


def logit(inputs: int) -> nn.Sequential:
    return nn.Sequential(_linear(inputs, 1), nn.Flatten(0))


def mlp(inputs: int, layers: Sequence[int]) -> nn.Sequential:
    """ReLU layers, and then one logit."""
    return hidden(inputs, layers) + logit([inputs, *layers][-1])


def two_layers(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Linear(inputs, width), nn.ReLU(True), nn.Linear(width, outputs))


class Origins(nn.Module):
    """Adds a vector to each field. Rows start at zero, where their products have no gradient."""

    def __init__(self, fields: int, dim: int, spread: float) -> None:
        super().__init__()
        self.vectors = nn.Parameter(spread * torch.randn(fields, dim))

    def forward(self, embedded: Tensor) -> Tensor:
        """From [N, F * dim] to [N, F, dim]."""
        return embedded.view(-1, *self.vectors.shape) + self.vectors


def pairwise_products(vectors: Tensor) -> Tensor:
    """The sum of the dot products of all pairs of fields, from [N, F, dim]."""
    return (vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2))) / 2
