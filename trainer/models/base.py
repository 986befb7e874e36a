"""What every model has: embeddings, a position effect, and a way to be saved."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from trainer.batch import Bags, Batch
from trainer.blueprint import Blueprint
from trainer.table import Table


def mlp(inputs: int, layers: Sequence[int]) -> nn.Sequential:
    """ReLU layers, and then one logit."""
    widths = [inputs, *layers]
    hidden = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU(True))]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], 1), nn.Flatten(0))


class Model(nn.Module):
    """`forward` gives each example's logit as if its ad stood in the top slot."""

    reads_ads_above: ClassVar[bool] = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.context_fields = len(blueprint.fields.context)
        self.ad_fields = len(blueprint.fields.ad)
        self.fields = self.context_fields + self.ad_fields
        self.embeddings = Table(blueprint.sizes.rows, blueprint.sizes.embedding)
        self.positions = Table(256, 1)

    def embed_targets(self, batch: Batch) -> Tensor:
        """Each example's context and ad: [examples, fields * dim]."""
        contexts = self.embeddings(batch.contexts, self.context_fields)
        ads = self.embeddings(batch.targets, self.ad_fields)
        return torch.cat([contexts.index_select(0, batch.page), ads], 1)

    def click_logits(self, batch: Batch) -> Tensor:
        """The logit of a click in the slot where each ad was shown."""
        logits: Tensor = self(batch) + self.position_effects(batch.slots)
        return logits

    def position_effects(self, slots: Tensor) -> Tensor:
        bags = Bags(slots, torch.arange(len(slots), device=slots.device), len(slots))
        effects: Tensor = self.positions(bags, 1).view(-1) * (slots > 0)
        return effects

    def tables(self) -> dict[str, Table]:
        return {name: part for name, part in self.named_modules() if isinstance(part, Table)}

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"dense/{n}": p.detach().cpu().clone() for n, p in self.named_parameters()}
        for name, table in self.tables().items():
            tensors[f"rows/{name}"], tensors[f"values/{name}"] = table.rows_in_use()
        return tensors

    def load_tables(self, tensors: Mapping[str, Tensor]) -> None:
        for name, table in self.tables().items():
            table.load_rows(tensors[f"rows/{name}"], tensors[f"values/{name}"])

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        self.load_tables(tensors)
        for name, parameter in self.named_parameters():
            parameter.detach().copy_(tensors[f"dense/{name}"])
