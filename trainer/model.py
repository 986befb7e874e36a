"""What every model has: embeddings, HCNet if it is asked for, a position effect, a way to save."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn

from clickloop.errors import require
from trainer.batch import Bags, Batch
from trainer.blueprint import Blueprint
from trainer.hcnet import HCNet
from trainer.layers import Inputs
from trainer.table import Table

_SLOTS = 256
_WORTH_SHARING = 20_000  # values of a batch's contexts that are repeats


class Model(nn.Module):
    """A backbone adds its layers and `logits`. F is the number of fields, and N of examples."""

    deep: ClassVar[bool] = True  # whether it has layers that HCNet can feed
    base: Tensor
    offset: Tensor
    level: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        config = blueprint.model
        require(self.deep or not config.orders, f"{config.backbone} has no place for model.orders")
        self.blueprint = blueprint
        self.context_fields = len(blueprint.fields.context)
        self.fields = len(blueprint.all_fields)
        self.embeddings = Table(config.rows, config.embedding if self.embeds else 1)
        self.positions = Table(_SLOTS, 1, pace=3)
        self.hcnets = nn.ModuleDict({str(k): HCNet(blueprint, k) for k in config.orders})
        self.width = (1 + len(config.orders)) * self.fields * config.embedding  # of `with_crosses`
        # The learner sets these two: the first examples' logit, and what keeps clicks calibrated.
        self.register_buffer("base", torch.zeros(()))
        self.register_buffer("offset", torch.zeros(()))
        self.register_buffer("level", torch.zeros(()))  # only in a version: see `trainer.level`

    @property
    def embeds(self) -> bool:
        """If not, a row is one weight."""
        return True

    @property
    def reads_ads_above(self) -> bool:
        return False

    @property
    def shift(self) -> Tensor:
        return self.base + self.offset + self.level

    def logits(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        """Each example's logit, as if its ad stood in the top slot."""
        return self.logits(batch) + self.shift

    def click_logits(self, batch: Batch) -> Tensor:
        """The logit of a click in the slot where each ad was shown."""
        logits: Tensor = self(batch) + self.position_effects(batch.slots)
        return logits

    def position_effects(self, slots: Tensor) -> Tensor:
        """Each slot adds a step to the one above, so that a rare slot is like its neighbours."""
        every = torch.arange(1, _SLOTS, device=slots.device)
        steps: Tensor = self.positions(Bags(every, every, _SLOTS), 1).view(-1)
        return (
            (steps / torch.arange(_SLOTS, device=slots.device).clamp(min=1))
            .cumsum(0)
            .index_select(0, slots)
        )

    def embed(self, batch: Batch, table: Table | None = None) -> Tensor:
        """Each example's context and ad: [N, F * dim]."""
        return self.inputs(batch, table).whole()

    def with_crosses(self, batch: Batch, embedded: Tensor) -> Tensor:
        """The embeddings, followed by what each HCNet remembers: [N, `width`]."""
        return self.crossed(batch, Inputs(embedded)).whole()

    def inputs(self, batch: Batch, table: Table | None = None) -> Inputs:
        """`embed`, for a backbone that passes it only to `trainer.layers.Linear`."""
        table = self.embeddings if table is None else table
        contexts = table(batch.contexts, self.context_fields)
        ads = table(batch.targets, self.fields - self.context_fields)
        inputs = Inputs(ads, (contexts, batch.page))
        # Sharing takes more calls, and on a GPU those are what costs.
        saved = (len(ads) - len(contexts)) * contexts.shape[1]
        return inputs if saved >= _WORTH_SHARING and ads.is_cpu else Inputs(inputs.whole())

    def crossed(self, batch: Batch, embedded: Inputs) -> Inputs:
        """`with_crosses`, likewise."""
        if not self.hcnets:
            return embedded
        contexts = _keys(batch.contexts, self.context_fields).index_select(0, batch.page)
        keys = torch.cat([contexts, _keys(batch.targets, self.fields - self.context_fields)], 1)
        return embedded.extended([hcnet(keys, embedded) for hcnet in self.hcnets.values()])

    def tables(self) -> dict[str, Table]:
        return {name: part for name, part in self.named_modules() if isinstance(part, Table)}

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"dense/{name}": t.cpu().clone() for name, t in self.state_dict().items()}
        for name, table in self.tables().items():
            tensors[f"rows/{name}"], tensors[f"values/{name}"] = table.rows_in_use()
        return tensors

    def load_tables(self, tensors: Mapping[str, Tensor]) -> None:
        for name, table in self.tables().items():
            if f"rows/{name}" in tensors and tensors[f"values/{name}"].shape[1] == table.dim + 1:
                table.load_rows(tensors[f"rows/{name}"], tensors[f"values/{name}"])

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        for name, table in self.tables().items():
            table.load_rows(tensors[f"rows/{name}"], tensors[f"values/{name}"])
        self.load_state_dict({name: tensors[f"dense/{name}"] for name in self.state_dict()})


def _keys(bags: Bags, fields: int) -> Tensor:
    """One id for each field. A set or a text is crossed as a whole."""
    keys: Tensor = bags.ids.new_zeros(bags.size * fields).index_add_(0, bags.bags, bags.ids)
    return keys.view(bags.size, fields)
