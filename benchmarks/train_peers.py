"""The trainer's peers, each as a step and a way to score, on batches made ready beforehand."""

import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits

from benchmarks import peer_packages
from benchmarks.peers.plain_dstn import PlainDSTN
from benchmarks.peers.plain_memonet import PlainMemoNet
from trainer.batch import Auxiliary, Bags, Batch
from trainer.blueprint import Blueprint


class Contestant(NamedTuple):
    prepare: Callable[[Batch], Any]
    step: Callable[[Any], object]
    score: Callable[[Any], object]


def _ids(bags: Bags, rows: int) -> np.ndarray:
    """From 1, since 0 is padding."""
    return (1 + bags.ids % (rows - 1)).reshape(bags.size, -1)


def _stepper(model: nn.Module, loss: Callable[[Any], torch.Tensor]) -> Callable[[Any], None]:
    optimiser = torch.optim.Adagrad(model.parameters(), 0.01)

    def step(batch: Any) -> None:
        loss(batch).backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def _lists(kind: Auxiliary, examples: int, rows: int) -> np.ndarray:
    """Each example's ads of one kind, padded to the longest list."""
    ads = _ids(kind.ads, rows)
    places = np.arange(len(kind.example)) - np.searchsorted(kind.example, kind.example)
    lists = np.zeros((examples, places.max() + 1, ads.shape[1]), np.int64)
    lists[kind.example, places] = ads[kind.ad]
    return lists


def plain(blueprint: Blueprint, device: str = "cpu", sparse: bool = True) -> Contestant:
    """DSTN or MemoNet. Batches wait in the host's memory, pinned if there is a GPU to go to."""
    config, fields = blueprint.model, len(blueprint.all_fields)
    dstn, rows = config.backbone == "dstn", config.rows
    model = (
        PlainDSTN(fields, len(blueprint.fields.ad), config)
        if dstn
        else PlainMemoNet(fields, config)
    )
    for module in model.to(device).modules():
        if isinstance(module, nn.Embedding):
            module.sparse = sparse

    def prepare(batch: Batch) -> Any:
        ids = np.hstack([_ids(batch.contexts, rows)[batch.page], _ids(batch.targets, rows)])
        lists = [_lists(kind, len(ids), rows) for kind in batch.auxiliary if dstn]
        tensors = map(torch.from_numpy, [batch.labels.astype(np.float32), ids, *lists])
        return [tensor if device == "cpu" else tensor.pin_memory() for tensor in tensors]

    def loss(batch: Any) -> torch.Tensor:
        labels, *inputs = (tensor.to(device, non_blocking=True) for tensor in batch)
        return binary_cross_entropy_with_logits(model(*inputs), labels)

    return Contestant(prepare, _stepper(model, loss), lambda batch: model(*batch[1:]))


def fuxictr_din(blueprint: Blueprint) -> Contestant:
    """With the same layers, and all three kinds of auxiliary ad as its one sequence.

    The sequence is padded to the batch's longest. It has ReLU for Dice, and no gradient clipping.
    """
    peer_packages.install("fuxictr==2.3.10")
    from fuxictr.features import FeatureMap
    from model_zoo.LongCTR.DIN.DIN import DIN

    config, fields = blueprint.model, blueprint.fields
    rows, features = config.rows // 16, FeatureMap("benchmark", "")  # for each field
    names = [f"c{n}" for n in range(len(fields.context))], [f"a{n}" for n in range(len(fields.ad))]
    for source, own in zip(("user", "item"), names, strict=True):
        spec = {"type": "categorical", "source": source, "vocab_size": rows, "padding_idx": 0}
        features.features.update(dict.fromkeys(own, spec))
    features.labels, features.default_emb_dim = ["label"], config.embedding
    model = DIN(
        features,
        dnn_hidden_units=list(config.layers),
        attention_hidden_units=[config.attention],
        attention_hidden_activations="ReLU",
        embedding_dim=config.embedding,
        optimizer="Adagrad",
        loss="binary_crossentropy",
        metrics=[],
        verbose=0,
        model_root=tempfile.gettempdir(),
    )
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            module.sparse = True

    def prepare(batch: Batch) -> Any:
        lists = [[] for _ in batch.labels]
        for kind in batch.auxiliary:
            ads = _ids(kind.ads, rows)
            for example, ad in zip(kind.example, kind.ad, strict=True):
                lists[example].append(ads[ad])
        items = np.zeros((len(lists), 1 + max(map(len, lists)), len(fields.ad)), np.int64)
        for n, (own, target) in enumerate(zip(lists, _ids(batch.targets, rows), strict=True)):
            items[n, -1 - len(own) :] = [*own, target]
        columns = _ids(batch.contexts, rows)[batch.page].T, items.reshape(-1, len(fields.ad)).T
        users, ads = (
            dict(zip(own, torch.from_numpy(values.copy()), strict=True))
            for own, values in zip(names, columns, strict=True)
        )
        mask = torch.from_numpy(items[:, :-1, 0] > 0).float()
        return users | {"label": torch.from_numpy(batch.labels)}, ads, mask

    step = _stepper(model, lambda b: binary_cross_entropy(model(b)["y_pred"], model.get_labels(b)))
    return Contestant(prepare, step, model)
