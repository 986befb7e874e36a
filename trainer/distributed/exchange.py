"""One step of several ranks. Each finds the gradients of its own examples, and all apply the sum.

Two messages go round. The first is summed: the dense gradients, the logits, and how many rows each
rank has touched. The second holds those rows' numbers and gradients.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainer.batch import Batch
from trainer.distributed.ranks import Ranks
from trainer.distributed.shares import Share
from trainer.kernels import plain, touched
from trainer.learner import Learner
from trainer.steps import Logits
from trainer.table import Table

_DIGIT = 2**16  # a count goes as two floats, as one is exact only up to 2**24


class SharedSteps:
    def __init__(self, learners: Sequence[Learner], device: torch.device, ranks: Ranks) -> None:
        self._learners = learners
        self._device = device
        self._ranks = ranks
        self._tables = [table for own in learners for table in own.model.tables().values()]
        self._take = touched.take if device.type == "cpu" else plain.take
        for learner in learners:  # one seed may give other weights on another kind of processor
            learner.dense.copy_(ranks.stack(learner.dense)[0])

    def __call__(self, batch: Batch, share: Share) -> Logits:
        device, ranks, clicks = self._device, self._ranks, int(share.labels.sum())
        batch = batch.map(lambda array: torch.from_numpy(array).to(device))
        tally = torch.tensor([clicks, len(share.labels) - clicks], device=device)
        scores, slopes = zip(*(own.backward(batch, tally) for own in self._learners), strict=True)
        logits = torch.zeros(len(scores), len(share.own), device=device)
        logits[:, torch.from_numpy(share.own).to(device)] = torch.stack(scores)
        taken = [self._take_from(table) for table in self._tables]
        digits = torch.zeros(ranks.size, len(taken), 2, device=device)
        digits[ranks.rank] = torch.tensor([divmod(len(rows), _DIGIT) for rows, _ in taken])

        parts = [*slopes, logits.flatten(), digits.flatten()]
        *summed, logits, digits = ranks.sum(torch.cat(parts)).split([len(p) for p in parts])
        digits = digits.view(ranks.size, -1, 2).long()
        self._add_rows(taken, (digits[..., 0] * _DIGIT + digits[..., 1]).tolist())
        for learner, slope in zip(self._learners, summed, strict=True):
            learner.apply(slope)
        return lambda: logits.view(len(scores), -1).cpu().numpy().copy()

    def _take_from(self, table: Table) -> tuple[Tensor, Tensor]:
        ids = torch.cat(table.touched() or [table.data.new_empty(0, dtype=torch.int64)])
        table.touched().clear()
        return self._take(table.data, table.dim, ids)

    def _add_rows(self, taken: list[tuple[Tensor, Tensor]], counts: list[list[int]]) -> None:
        """In the ranks' order, its own among them, so that the sums round alike on all."""
        sizes = [
            [n * width for n, t in zip(own, self._tables, strict=True) for width in (1, t.dim)]
            for own in counts
        ]
        parts = [part for rows, grad in taken for part in (rows, grad.view(torch.int32).flatten())]
        longest = max(map(sum, sizes))
        padding = parts[0].new_zeros(longest - sum(sizes[self._ranks.rank]))
        for message, own in zip(
            self._ranks.stack(torch.cat([*parts, padding])), sizes, strict=True
        ):
            received = iter(message[: sum(own)].split(own))
            for table in self._tables:
                rows, grad = next(received).long(), next(received).view(torch.float32)
                places = torch.arange(len(rows), device=self._device)
                table.kernels.scatter(table.data, table.dim, rows, places, grad.view(-1, table.dim))
                table.touch(rows)
