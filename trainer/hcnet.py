"""HCNet, which memorises crosses of features in a hashed codebook. With a DNN, it is MemoNet.

Zhang and Zhang, "MemoNet: Memorizing All Cross Features' Representations Efficiently via
Multi-Hash Codebook Network for CTR Prediction", CIKM 2023.

N examples, F fields, P crosses of K fields each, M hashes.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from clickloop.errors import require
from trainer.batch import Bags
from trainer.blueprint import Blueprint
from trainer.kernels import Crosses
from trainer.layers import Inputs, two_layers
from trainer.table import Table

_MOST_CROSSES = 20_000  # of one order
_TEMPERATURE = 0.9


def _crosses(fields: int, order: int, keys: Sequence[int]) -> list[tuple[int, ...]]:
    """Section 4.5: those in which at most one field is not a key field."""
    others = [field for field in range(fields) if field not in keys]
    count = math.comb(len(keys), order) + math.comb(len(keys), order - 1) * len(others)
    require(
        0 < count <= _MOST_CROSSES,
        f"{fields} fields make {count:,} crosses of order {order}, and HCNet takes from 1 to "
        f"{_MOST_CROSSES:,}: change model.orders or model.key_fields",
    )
    mixed = [(*some, other) for some in combinations(keys, order - 1) for other in others]
    return sorted(tuple(sorted(cross)) for cross in [*combinations(keys, order), *mixed])


class HCNet(nn.Module):
    """One order's crosses. GAS and LAS have one score for each, shared by its fields."""

    members: Tensor
    of_field: Tensor
    scored: Tensor | None

    def __init__(self, blueprint: Blueprint, order: int) -> None:
        super().__init__()
        config = self.config = blueprint.model
        fields, dim = len(blueprint.all_fields), config.embedding
        # Until key fields are chosen, all pairs are crossed, so that they can be ranked.
        some = min(fields, config.key_fields or fields)
        scored = _crosses(fields, order, range(fields if order == 2 else some))
        crosses = _crosses(fields, order, blueprint.key_fields) if blueprint.key_fields else scored
        of_field = [[p for p, cross in enumerate(crosses) if f in cross] for f in range(fields)]
        most, places = max(map(len, of_field)), {cross: p for p, cross in enumerate(scored)}
        for name, numbers in (
            ("members", list(zip(*crosses, strict=True))),
            ("of_field", [own + [-1] * (most - len(own)) for own in of_field]),
            ("scored", [places[c] for c in crosses] if len(crosses) < len(scored) else None),
        ):
            self.register_buffer(name, torch.tensor(numbers) if numbers else None, persistent=False)
        self.codebook = Table(config.codewords, dim)
        self.restore = nn.Linear(config.hashes * dim, dim, bias=False)
        if config.restoring == "amr":
            self.mask = two_layers(order * dim, 2 * dim, config.hashes * dim)
            nn.init.ones_(self.mask.get_parameter("2.bias"))  # so that it starts out as LMR
        if config.shrinking != "sps":
            self.attention = two_layers(fields * dim, config.attention, len(scored))

    def forward(self, keys: Tensor, embedded: Inputs) -> Tensor:
        """From each field's id [N, F] and embedding [N, F * dim], its crosses [N, F * dim]."""
        config, codebook, crosses = self.config, self.codebook, Crosses(self.members, self.of_field)
        rows = codebook.kernels.address(keys, crosses, config.hashes, config.codewords)  # eq. 12
        scores = self.scores(embedded)
        if config.restoring == "lmr" and config.shrinking != "las":
            shrunk = codebook.shrink(rows, crosses, scores)  # equation 17, in one kernel
        else:
            shrunk = self._shrink(self._codewords(rows, embedded), scores)
        # Equation 13 is linear, so it can follow the sum, and run once a field instead of a cross.
        restored: Tensor = self.restore(shrunk)
        return restored.flatten(1)

    def scores(self, embedded: Inputs) -> Tensor:
        """Equation 18: [N, P]."""
        if self.config.shrinking == "sps":
            return embedded.own.new_ones(len(embedded.own), self.members.shape[1])
        scores: Tensor = self.attention(embedded)
        return scores if self.scored is None else scores.index_select(1, self.scored)

    def field_attention(self, embedded: Inputs) -> Tensor:
        """Equation 25, of the scores' sizes: a codeword can take either sign, and so can they."""
        sizes = self.scores(embedded).abs().mean(0)
        return (sizes[self.of_field] * (self.of_field >= 0)).sum(1)

    def _codewords(self, rows: Tensor, embedded: Inputs) -> Tensor:
        """[N, P, M * dim], under AMR's mask: equations 14 to 16."""
        (examples, crosses, hashes), ids = rows.shape, rows.flatten().long()
        bags = Bags(ids, torch.arange(len(ids), device=ids.device), examples * crosses)
        codewords: Tensor = self.codebook(bags, hashes).unflatten(0, (examples, crosses))
        if self.config.restoring == "amr":
            vectors = embedded.whole().unflatten(1, (len(self.of_field), -1))
            members = vectors.index_select(1, self.members.T.flatten())
            codewords = codewords * self.mask(members.view(examples, crosses, -1))
        return codewords

    def _shrink(self, codewords: Tensor, scores: Tensor) -> Tensor:
        """Equation 17, and for LAS equation 19: [N, F, M * dim]."""
        shape, own = tuple(self.of_field.shape), self.of_field.clamp(min=0).flatten()
        weights, absent = scores.index_select(1, own).unflatten(1, shape), self.of_field < 0
        if self.config.shrinking == "las":
            weights = (weights / _TEMPERATURE).masked_fill(absent, -math.inf).softmax(2)
        weights = weights.masked_fill(absent, 0).flatten(1)
        by_cross = scores.new_zeros(len(scores), shape[0] * scores.shape[1])
        starts = torch.arange(shape[0], device=own.device).repeat_interleave(shape[1])
        by_cross = by_cross.index_add(1, starts * scores.shape[1] + own, weights)
        return by_cross.view(len(scores), shape[0], -1) @ codewords
