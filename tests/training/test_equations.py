"""Each model against its paper's equations, worked out one example at a time."""

from itertools import combinations

import numpy as np
import pytest
import torch

from tests.support.models import MODELS, PAGES, batch, same, trained
from trainer.kernels import ID_MASK, MIX, STRIDE

PAGE = next(page for page in PAGES if len(page.clicked) > 24 < len(page.unclicked))
FIELDS, DIM = 6, 4


def ids(packed):
    return np.frombuffer(packed, "<i8")


def rows(table, packed):
    return table.data[(ids(packed) & ID_MASK) % len(table.data), : table.dim]


def layers(sequence, x):
    """Linear layers with a ReLU between each two."""
    linear = [part for part in sequence if isinstance(part, torch.nn.Linear)]
    for n, layer in enumerate(linear):
        x = layer.weight @ (x.relu() if n else x) + layer.bias
    return x


def addresses(keys, hashes, size):
    def signed(number):
        return (number + 2**63) % 2**64 - 2**63

    cross = signed(sum(map(int, keys)) * MIX)
    cross ^= cross >> 32
    return [(signed(cross * (MIX + STRIDE * m)) >> 33) % 2**31 * size >> 31 for m in range(hashes)]


def hcnet(model, order, keys, vectors):
    """Equations 12 to 23: each cross is restored, and then each field's are summed."""
    net, config, key_fields = (
        model.hcnets[str(order)],
        model.blueprint.model,
        model.blueprint.key_fields,
    )
    every = list(combinations(range(FIELDS), order))
    crosses = [c for c in every if not key_fields or len(set(c) - set(key_fields)) <= 1]
    scores = dict.fromkeys(crosses, torch.tensor(1.0))
    if config.shrinking != "sps":
        scored = every if order == 2 else crosses
        scores = dict(zip(scored, layers(net.attention, vectors.flatten()), strict=True))
    restored = {}
    for cross in crosses:
        own = addresses(keys[list(cross)], config.hashes, config.codewords)
        chunks = net.codebook.data[own, :DIM].flatten()
        if config.restoring == "amr":
            chunks = chunks * layers(net.mask, vectors[list(cross)].flatten())
        restored[cross] = net.restore.weight @ chunks
    shrunk = []
    for field in range(FIELDS):
        own = [cross for cross in crosses if field in cross]
        weights = torch.stack([scores[cross] for cross in own])
        if config.shrinking == "las":
            weights = (weights / 0.9).exp() / (weights / 0.9).exp().sum()
        shrunk.append(sum(w * restored[cross] for w, cross in zip(weights, own, strict=True)))
    assert torch.cat(shrunk).abs().sum() > 0
    return torch.cat(shrunk)


def dstn(model, target, place):
    """Equations 3 to 5."""
    kinds = {
        "contextual": PAGE.ads[: 24 * min(place, 1)],
        "clicked": PAGE.clicked,
        "unclicked": PAGE.unclicked,
    }
    for kind in model.blueprint.model.auxiliary:
        ads, net = rows(model.embeddings, kinds[kind]).view(-1, 3 * DIM), model.attention[kind]
        alphas = [1.0] * len(ads)
        if model.blueprint.model.aggregation == "self":
            powers = [layers(net.f, ad).exp() for ad in ads]
            alphas = [power / sum(powers) for power in powers]
        elif model.blueprint.model.aggregation == "interactive":
            w = torch.cat([net.of_target.weight, net.of_ad.weight], 1)
            hidden = [(w @ torch.cat([target, ad]) + net.of_target.bias).relu() for ad in ads]
            alphas = [(net.h.weight[0] @ own + net.h.bias).exp() for own in hidden]
        yield sum((alpha * ad for alpha, ad in zip(alphas, ads, strict=True)), torch.zeros(3 * DIM))


def normalised(x, norm):
    return (x - x.mean()) / (x.var(correction=0) + norm.eps).sqrt() * norm.weight + norm.bias


def logit(model, place):
    packed, backbone = (
        PAGE.context + PAGE.ads[24 * place : 24 * place + 24],
        model.blueprint.model.backbone,
    )
    vectors = rows(model.embeddings, packed)
    crosses = [hcnet(model, order, ids(packed), vectors) for order in model.blueprint.model.orders]
    x = torch.cat([vectors.flatten(), *crosses])
    if backbone == "lr":
        return model.bias + vectors.sum()
    total = rows(model.linear, packed).sum() if backbone in ("fm", "deepfm", "wide_deep") else 0
    if backbone in ("fm", "deepfm"):
        total += sum(a @ b for a, b in combinations(vectors + model.origins.vectors, 2))
    if backbone == "fm":
        return total + model.bias
    if backbone == "dcn":
        crossed = x
        for layer in model.cross:
            crossed = x * (layer.weight @ crossed + layer.bias) + crossed
        return layers(model.logit, torch.cat([crossed, layers(model.hidden, x).relu()]))
    if backbone == "masknet":
        fields = x.view(-1, DIM) + model.origins.vectors
        state = torch.cat([normalised(field, model.norm) for field in fields])
        for mask, (linear, norm, _) in zip(model.masks, model.blocks, strict=True):
            state = normalised(
                linear.weight @ (layers(mask, fields.flatten()) * state), norm
            ).relu()
        return layers(model.logit, state)
    if backbone == "dstn":
        x = torch.cat([x, *dstn(model, vectors.flatten(), place)])
    return total + layers(model.mlp, x)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_its_equations(name):
    learner = trained(name)
    learner.step(batch([PAGE]))
    model = learner.model
    expected = torch.stack([logit(model, place).reshape(()) for place in range(4)])
    same(model(batch([PAGE])), expected + model.base + model.offset, 1e-4)
