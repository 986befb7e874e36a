"""One model and its optimiser: Adagrad, row-wise for the tables."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from clickloop.config import TrainConfig
from trainer.batch import Batch
from trainer.blueprint import Blueprint
from trainer.kernels import EPSILON
from trainer.models import MODELS


class Learner:
    def __init__(
        self, name: str, blueprint: Blueprint, config: TrainConfig, device: torch.device
    ) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            self.model = MODELS[name](blueprint).to(device)
        self._dense_rate = config.dense_rate
        self._tables = [
            (table, config.codebook_rate if name.endswith("codebook") else config.embedding_rate)
            for name, table in self.model.tables().items()
        ]
        for table, _ in self._tables:
            table.allocate(device)
        # The dense parameters become views of one vector, which a few operations update.
        self._parameters = list(self.model.parameters())
        self._dense = parameters_to_vector(self._parameters).detach()
        vector_to_parameters(self._dense, self._parameters)
        self._sums = torch.zeros_like(self._dense)

    def step(self, batch: Batch) -> Tensor:
        """Learns a batch. Returns the logits that it gave the batch beforehand."""
        logits = self.model.click_logits(batch)
        labels, real = batch.labels.float(), batch.real.float()
        binary_cross_entropy_with_logits(logits, labels, real, reduction="sum").backward()
        grads = []
        for parameter in self._parameters:
            assert parameter.grad is not None
            grads.append(parameter.grad.flatten())
            parameter.grad = None
        grad = torch.cat(grads)
        scale = self._sums.addcmul_(grad, grad).sqrt().add_(EPSILON)
        self._dense.addcdiv_(grad, scale, value=-self._dense_rate)
        for table, rate in self._tables:
            table.update(rate)
        return logits.detach()

    def tensors(self) -> dict[str, Tensor]:
        return self.model.tensors() | {"dense_sums": self._sums.cpu().clone()}

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        self.model.load(tensors)
        self._sums.copy_(tensors["dense_sums"])
