"""Attention over pairs of an example and an auxiliary ad.

The plain forms define the two operations, and run on a GPU. On a CPU, their vectors for each pair
cost more than the arithmetic, so compiled loops do without them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.batch import Auxiliary
from trainer.kernels.cpu import arrays, compiled

_ZERO = np.float32(0)


def plain_scores(targets: Tensor, ads: Tensor, h: Tensor, pairs: Auxiliary) -> Tensor:
    """For each pair, `h` times the ReLU of the sum of its example's vector and its ad's."""
    hidden = targets.index_select(0, pairs.example).add_(ads.index_select(0, pairs.ad))
    return hidden.relu_() @ h


def plain_sums(alpha: Tensor, ads: Tensor, pairs: Auxiliary, examples: int) -> Tensor:
    """For each example, its ads summed under their pairs' weights."""
    weighted = alpha[:, None] * ads.index_select(0, pairs.ad)
    return ads.new_zeros(examples, ads.shape[1]).index_add_(0, pairs.example, weighted)


def scores(targets: Tensor, ads: Tensor, h: Tensor, pairs: Auxiliary) -> Tensor:
    return (_Scores.apply if ads.is_cpu else plain_scores)(targets, ads, h, pairs)


def sums(alpha: Tensor, ads: Tensor, pairs: Auxiliary, examples: int) -> Tensor:
    return (_Sums.apply if ads.is_cpu else plain_sums)(alpha, ads, pairs, examples)


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, targets: Tensor, ads: Tensor, h: Tensor, pairs: Auxiliary) -> Tensor:
        context.saved = arrays(targets, ads, h, pairs.example, pairs.ad)
        return torch.from_numpy(_score(*context.saved))

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Any:
        return *map(torch.from_numpy, _unscore(*context.saved, *arrays(*grads))), None


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, alpha: Tensor, ads: Tensor, pairs: Auxiliary, count: int) -> Tensor:
        context.saved = arrays(alpha, ads, pairs.example, pairs.ad)
        return torch.from_numpy(_sum(*context.saved, count))

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Any:
        return *map(torch.from_numpy, _unsum(*context.saved, *arrays(*grads))), None, None


@compiled
def _score(targets: Any, ads: Any, h: Any, example: Any, ad: Any) -> Any:
    out = np.empty(len(ad), np.float32)
    for k in range(len(ad)):
        first, second, total = targets[example[k]], ads[ad[k]], _ZERO
        for d in range(len(h)):
            hidden = first[d] + second[d]
            total += h[d] * (_ZERO if hidden < 0 else hidden)  # which lets NaN through
        out[k] = total
    return out


@compiled
def _unscore(targets: Any, ads: Any, h: Any, example: Any, ad: Any, grad: Any) -> Any:
    of_targets, of_ads, of_h = np.zeros_like(targets), np.zeros_like(ads), np.zeros_like(h)
    for k in range(len(ad)):
        first, second, own = targets[example[k]], ads[ad[k]], grad[k]
        of_first, of_second = of_targets[example[k]], of_ads[ad[k]]
        for d in range(len(h)):
            hidden = first[d] + second[d]
            passed = own if hidden > 0 else _ZERO
            slope = passed * h[d]
            of_h[d] += passed * hidden
            of_first[d] += slope
            of_second[d] += slope
    return of_targets, of_ads, of_h


@compiled
def _sum(alpha: Any, ads: Any, example: Any, ad: Any, examples: int) -> Any:
    out = np.zeros((examples, ads.shape[1]), np.float32)
    for k in range(len(ad)):
        total, vector, weight = out[example[k]], ads[ad[k]], alpha[k]
        for d in range(len(total)):
            total[d] += weight * vector[d]
    return out


@compiled
def _unsum(alpha: Any, ads: Any, example: Any, ad: Any, grad: Any) -> Any:
    of_alpha, of_ads = np.empty_like(alpha), np.zeros_like(ads)
    for k in range(len(ad)):
        own, vector, of_vector = grad[example[k]], ads[ad[k]], of_ads[ad[k]]
        weight, total = alpha[k], _ZERO
        for d in range(len(own)):
            total += own[d] * vector[d]
            of_vector[d] += weight * own[d]
        of_alpha[k] = total
    return of_alpha, of_ads
