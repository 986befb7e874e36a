"""Chooses HCNet's key interaction fields: section 4.5 of MemoNet's paper."""

import numpy as np
import torch

from clickloop.features import VALUE_BITS, field_tag
from trainer.batch import Batch, Ints
from trainer.distributed.ranks import Ranks
from trainer.hcnet import HCNet
from trainer.model import Model

_MOST_IDS = 2**22  # that a census counts before it ends


def wants_key_fields(model: Model) -> bool:
    blueprint = model.blueprint
    fewer = 0 < blueprint.model.key_fields < len(blueprint.all_fields)
    return fewer and bool(model.hcnets) and not blueprint.key_fields


class Census:
    """The distinct ids of the first examples."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._ids: list[Ints] = []
        self._size = self.examples = 0

    def add(self, batch: Batch, examples: int) -> None:
        """A rank's own part of a batch that has so many `examples` in all."""
        self.examples += examples
        if self._size < _MOST_IDS:
            self._ids.append(np.unique(np.append(batch.contexts.ids, batch.targets.ids)))
            self._size += len(self._ids[-1])

    def counts(self, fields: tuple[str, ...]) -> Ints:
        parts = self._ranks.gather(np.unique(np.concatenate(self._ids)).tobytes(), bytes)
        tags = np.unique(np.frombuffer(b"".join(parts), np.uint64)) >> VALUE_BITS
        return np.array([(tags == field_tag(field)).sum() for field in fields])


@torch.no_grad()
def field_attention(model: Model, batch: Batch) -> list[float]:
    """FAR's scores, from the crosses of two fields."""
    hcnet = model.hcnets["2"]
    assert isinstance(hcnet, HCNet)
    return hcnet.field_attention(model.inputs(batch)).tolist()


def choose_key_fields(model: Model, census: Census, batch: Batch) -> tuple[int, ...]:
    blueprint = model.blueprint
    if blueprint.model.key_ranking == "fnr":
        scores = census.counts(blueprint.all_fields)  # equation 24
    else:
        scores = np.array(field_attention(model, batch))
    return tuple(sorted(np.argsort(-scores, kind="stable")[: blueprint.model.key_fields].tolist()))
