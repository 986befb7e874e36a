"""A large table of vectors, addressed by hashed id, that learns a few rows at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainer.batch import Bags
from trainer.kernels import GRADIENT, SUM, Crosses, Kernels, Step, kernels
from trainer.kernels.touched import in_use
from trainer.memory import CACHE_LINE, zeros


def _anchor() -> Tensor:
    """Without an input that needs a gradient, autograd would skip a backward pass."""
    return torch.empty(0, requires_grad=True)


class Table(nn.Module):
    """Rows start at zero, so an id never seen adds nothing and needs no saving.

    Autograd never holds the table. A backward pass adds to the gradients inside it, and `update`
    applies them.
    """

    def __init__(self, rows: int, dim: int, pace: float = 1.0) -> None:
        """It learns at `pace` times the configured rate."""
        super().__init__()
        self.pace = pace
        self.dim = dim
        self.data = zeros(rows, dim + 1, torch.device("cpu"))
        self.backend = "cpu"
        self._touched: list[Tensor] = []
        self._used = torch.from_numpy(np.zeros(rows, np.bool_))  # saves a CPU reading every row

    @property
    def kernels(self) -> Kernels:
        return kernels(self.backend)

    def allocate(self, device: torch.device) -> None:
        """Empties the table, and gives each row room for a gradient."""
        width = -(-(2 * self.dim + GRADIENT) // CACHE_LINE) * CACHE_LINE
        self.data = zeros(len(self.data), width, device)
        self.backend = device.type
        self._used.zero_()

    def forward(self, bags: Bags, fields: int) -> Tensor:
        """Each field's ids summed, and the fields side by side: [size, fields * dim]."""
        pooled: Tensor = _Gather.apply(_anchor(), self, bags, fields)
        return pooled.view(bags.size, fields * self.dim)

    def shrink(self, rows: Tensor, crosses: Crosses, scores: Tensor) -> Tensor:
        shrunk: Tensor = _Shrink.apply(_anchor(), scores, self, rows, crosses)
        return shrunk

    def touch(self, ids: Tensor) -> None:
        self._touched.append(ids.flatten())

    def touched(self) -> list[Tensor]:
        """The ids, with repeats, whose rows have gained gradients since the last update."""
        return self._touched

    def update(self, step: Step) -> None:
        touched, self._touched = self._touched, []
        if touched:
            ids = touched[0] if len(touched) == 1 else torch.cat(touched)
            self.kernels.update(self.data, self.dim, ids, step, self._used)

    def rows_in_use(self) -> tuple[Tensor, Tensor]:
        """Their numbers, and their weights followed by Adagrad's sum."""
        if self.backend != "cuda":
            return in_use(self.data, self.dim, self._used)
        rows = self.data[:, self.dim + SUM].nonzero()[:, 0]
        return rows.int().cpu(), self.data[rows, : self.dim + 1].cpu()

    def load_rows(self, rows: Tensor, values: Tensor) -> None:
        self.data[rows.long().to(self.data.device), : self.dim + 1] = values.to(self.data.device)
        self._used[rows.long()] = True


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, _: Tensor, table: Table, bags: Bags, fields: int) -> Tensor:
        context.saved = table, bags
        return table.kernels.gather(table.data, table.dim, bags.ids, bags.bags, bags.size * fields)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Any:
        table, bags = context.saved
        table.kernels.scatter(table.data, table.dim, bags.ids, bags.bags, grads[0])
        table.touch(bags.ids)
        return None, None, None, None


class _Shrink(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, _: Tensor, scores: Tensor, table: Table, rows: Tensor, crosses: Crosses
    ) -> Tensor:
        context.saved = table, rows, crosses, scores.detach()
        return table.kernels.shrink(table.data, table.dim, rows, crosses, scores)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Any:
        table, rows, crosses, scores = context.saved
        by_score, touched = table.kernels.unshrink(
            table.data, table.dim, rows, crosses, scores, grads[0]
        )
        table.touch(touched)
        return None, by_score, None, None, None
