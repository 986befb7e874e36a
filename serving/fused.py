"""DSTN and MemoNet rearranged for a page or a few, on which PyTorch mostly waits for Python.

Every layer that reads an example's embeddings becomes one product, whose context part is worked
out once. So is each auxiliary ad's part. A later pass adds only what the ads above change.
The models in `trainer.models` define the result. N candidates, K auxiliary ads, H hidden units.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from clickloop.features import field_tag
from clickloop.records import Page
from serving.auction import Ints
from trainer.batch import assign
from trainer.hcnet import HCNet
from trainer.kernels import cpu
from trainer.model import Model
from trainer.models.dnn import DNN
from trainer.models.dstn import DSTN, MAX_EXPONENT

Array = NDArray[np.float32]
Logits = tuple[Array, Callable[[int, bytes], Array]]
"""With no ad above, and a way to get one page's beneath some packed ads."""

_ALL = 2**31


def can_fuse(model: Model) -> bool:
    config = model.blueprint.model
    plain = type(model) is DNN or (type(model) is DSTN and config.aggregation == "interactive")
    return plain and (not config.orders or (config.restoring, config.shrinking) == ("lmr", "gas"))


def _array(tensor: torch.Tensor) -> Any:
    return np.ascontiguousarray(tensor.detach().numpy())


def _layer(linear: Any) -> tuple[Array, Array]:
    return _array(linear.weight.T), _array(linear.bias)


class _Attention(NamedTuple):
    start: int  # of its columns in the first product
    of_ad: Array  # into its own hidden layer, and then into the network's first
    h: Array
    bias: np.float32


class _Memory(NamedTuple):
    start: int
    scores: tuple[Array, Array]
    members: Ints
    codebook: Array
    restore: Array
    into: Array  # the network's first layer


class Fused:
    def __init__(self, model: Any) -> None:
        blueprint, config = model.blueprint, model.blueprint.model
        self._dim, self._hashes, self._contextual = (
            config.embedding,
            config.hashes,
            blueprint.contextual,
        )
        self._table, self._gather = model.embeddings.data.numpy(), cpu.loops(self._dim).gather
        self._context_tags = np.array([field_tag(field) for field in blueprint.fields.context])
        self._ad_tags = np.array([field_tag(field) for field in blueprint.fields.ad])
        self._fields = len(blueprint.target_fields)
        self._hidden: int = config.attention
        first, *rest = (_layer(layer) for layer in model.mlp if isinstance(layer, nn.Linear))
        self._rest, self._shift = rest, np.float32(model.shift)
        each = model.fields * self._dim
        self._width: int = first[0].shape[1]
        layers, into = [(first[0][:each], first[1])], first[0][each:]

        def join(layer: nn.Module) -> int:
            layers.append(_layer(layer))
            return self._width + (len(layers) - 2) * self._hidden

        self._memories = []
        for hcnet in model.hcnets.values():
            self._memories.append(_memory(hcnet, join(hcnet.attention[0]), into[:each]))
            into = into[each:]
        self._attention = {}
        for kind, own in getattr(model, "attention", {}).items():
            of_ad, (h, bias) = _array(own.of_ad.weight.T), _layer(own.h)
            of_ad, into = np.hstack([of_ad, into[: len(of_ad)]]), into[len(of_ad) :]
            self._attention[kind] = _Attention(join(own.of_target), of_ad, h.ravel(), bias[0])
        weights, self._bias = map(np.hstack, zip(*layers, strict=True))
        self._of_context, self._of_ad = np.split(weights, [len(self._context_tags) * self._dim])

    def __call__(self, pages: Sequence[Page], spans: list[slice], derived: Ints | None) -> Logits:
        """Each page's candidates take a span of the result."""
        contexts, shared = self._embed(
            b"".join([page.context for page in pages]), self._context_tags
        )
        packed = b"".join([page.ads for page in pages])
        ads, keys = self._embed(packed, self._ad_tags, self._fields, derived=derived)
        first = ads @ self._of_ad
        for span, terms in zip(spans, contexts @ self._of_context + self._bias, strict=True):
            first[span] += terms
        state = first[:, : self._width].copy()
        if self._memories:
            keys = np.concatenate([shared.repeat([s.stop - s.start for s in spans], 0), keys], 1)
        for memory in self._memories:
            state += self._remember(memory, first, keys)
        for kind, attention in self._attention.items():
            for page, span in zip(pages, spans, strict=True) if kind != "contextual" else ():
                if packed := getattr(page, kind):
                    state[span] += self._attend(attention, first[span], packed)

        def beneath(number: int, above: bytes) -> Array:
            span, attention = spans[number], self._attention.get("contextual")
            if attention is None:
                return self._finish(state[span])
            added = self._attend(attention, first[span], above, self._contextual)
            return self._finish(np.add(added, state[span], added))

        return self._finish(state), beneath

    def _embed(
        self, packed: bytes, tags: Ints, fields: int = 0, most: int = _ALL, derived: Any = None
    ) -> tuple[Array, Ints]:
        """For each ad or context, its fields' embeddings side by side, and their keys."""
        ids, bags, keys = _bags(packed, tags, fields or len(tags), most, derived)
        out = np.zeros((keys.size, self._dim), np.float32)
        self._gather(self._table, ids, bags, out)
        return out.reshape(len(keys), keys.shape[1] * self._dim), keys

    def _attend(
        self, attention: _Attention, first: Array, packed: bytes, most: int = _ALL
    ) -> Array:
        terms = self._embed(packed, self._ad_tags, most=most)[0] @ attention.of_ad
        alpha = _alpha(first, attention.start, terms, attention.h, attention.bias)
        added: Array = alpha @ terms[:, self._hidden :]
        return added

    def _remember(self, memory: _Memory, first: Array, keys: Ints) -> Array:
        start, (weights, bias), members, codebook, restore, into = memory
        scores = np.maximum(first[:, start : start + self._hidden], 0) @ weights
        scores += bias
        rows = np.empty((*scores.shape, self._hashes), np.int32)
        cpu.hash_crosses(keys, members, len(codebook), rows)
        shrunk = np.zeros((keys.size * self._hashes, self._dim), np.float32)
        shrink = cpu.loops(self._dim, len(members), self._hashes).shrink
        shrink(codebook, rows.ravel(), members, scores, shrunk)
        return (shrunk.reshape(keys.size, -1) @ restore).reshape(len(keys), -1) @ into

    def _finish(self, state: Array) -> Array:
        for weights, bias in self._rest:
            state = np.maximum(state, 0) @ weights
            state += bias
        return state[:, 0] + self._shift


def _memory(hcnet: HCNet, start: int, into: Array) -> _Memory:
    weights, bias = _layer(hcnet.attention[2])
    if hcnet.scored is not None:
        weights, bias = weights.take(hcnet.scored.numpy(), 1), bias[hcnet.scored.numpy()]
    codebook, restore = hcnet.codebook.data.numpy(), _array(hcnet.restore.weight.T)
    return _Memory(start, (weights, bias), _array(hcnet.members), codebook, restore, into)


@numba.njit(cache=True)
def _bags(packed: Any, tags: Ints, fields: int, most: int, derived: Any) -> tuple[Ints, Ints, Ints]:
    """As `Collator` has them, and each field's key as `trainer.model` has it."""
    lengths = np.full(1, len(packed))
    ids, bags, _, size = assign(np.frombuffer(packed, np.int64), lengths, tags, most, fields)
    if derived is not None:
        places = np.arange(size * fields).reshape(size, fields)[:, len(tags) :]
        ids, bags = np.append(ids, derived[:, : places.shape[1]]), np.append(bags, places)
    keys = np.zeros(size * fields, np.int64)
    for k in range(len(ids)):
        keys[bags[k]] += ids[k]
    return ids, bags, keys.reshape(size, fields)


@numba.njit(cache=True, fastmath={"reassoc", "contract", "nsz", "nnan"})
def _alpha(first: Array, start: int, terms: Array, h: Array, bias: Any) -> Array:
    """DSTN's equation 5: [N, K]."""
    alpha, zero = np.empty((len(first), len(terms)), np.float32), np.float32(0)
    for n in range(len(first)):
        own = first[n, start:]
        for k in range(len(terms)):
            total, other = bias, terms[k]
            for d in range(len(h)):
                total += h[d] * max(own[d] + other[d], zero)
            alpha[n, k] = np.exp(min(total, np.float32(MAX_EXPONENT)))
    return alpha
