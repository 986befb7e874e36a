"""One model and its optimiser: Adagrad, row-wise for the tables, with sums that slowly fade.

Nothing in a step makes the host wait for a GPU: each choice is made by a tensor.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from clickloop.config import TrainConfig
from trainer.batch import Batch
from trainer.blueprint import Blueprint
from trainer.kernels import Step
from trainer.models import build

_EXPLOSION = 100.0  # times the recent peak of the gradient's norm
_PEAK_FADE, _PEAK_RISE = 0.999, 1.01  # a step; and a refused one, lest a lasting change stall it
_BASE_CLICKS = 1000
_OFFSET_MEMORY = 800.0  # clicks, about


class Learner:
    def __init__(self, blueprint: Blueprint, config: TrainConfig, device: torch.device) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            self.model = build(blueprint).to(device)
        self._dense_rate = config.dense_rate
        self._decay = 1 - 1 / config.memory
        self._sampled = -math.log(config.negatives)  # what leaving non-clicks out adds to a logit
        self._tables = [
            (table, config.codebook_rate if name.endswith("codebook") else config.embedding_rate)
            for name, table in self.model.tables().items()
        ]
        for table, _ in self._tables:
            table.allocate(device)
        # The dense parameters become views of one vector, which one kernel updates.
        self._parameters = list(self.model.parameters())
        self._dense = parameters_to_vector(self._parameters).detach()
        vector_to_parameters(self._dense, self._parameters)
        self._sums = torch.zeros_like(self._dense)
        self._peak = torch.full((), _EXPLOSION, device=device)
        self._counts = torch.full((2,), 0.5, device=device)  # of the first clicks and non-clicks
        self.refused = torch.zeros((), dtype=torch.int64, device=device)  # steps

    def step(self, batch: Batch) -> Tensor:
        """Learns a batch. Returns the logits that it gave the batch beforehand."""
        logits, offset = self.model.click_logits(batch), self.model.offset
        scores, labels, real = logits.detach(), batch.labels, batch.real
        # The model learns as if it had no offset, which then has only its lag to make up for.
        shift = self._sampled - offset + self._rebase(labels, real)
        logits.dot((torch.sigmoid(scores + shift) - labels) * real).backward()  # log loss's slope
        grads = []
        for parameter in self._parameters:
            assert parameter.grad is not None
            grads.append(parameter.grad.flatten())
            parameter.grad = None
        grad = torch.cat(grads)
        sound = self._check(grad.dot(grad).sqrt())
        step = Step(self._dense_rate, self._decay, sound)
        self.model.embeddings.kernels.update_dense(self._dense, self._sums, grad, step)
        for table, rate in self._tables:
            table.update(step._replace(rate=rate * table.pace))
        rates = torch.sigmoid(scores + self._sampled) * real
        newton = (labels - rates).sum() / (_OFFSET_MEMORY + rates.dot(1 - rates))
        offset += newton.where(sound, 0)
        return scores

    def _rebase(self, labels: Tensor, real: Tensor) -> Tensor:
        """Starts the model at the average click rate, and returns how far that has just moved.

        Otherwise the first rows would all learn it, and any id that came later would lack it.
        """
        counts, base = self._counts, self.model.base
        early = (counts[0] < _BASE_CLICKS) & (real.sum() > 0)
        counts += torch.stack([labels.sum(), (real - labels).sum()]) * early
        moved = ((counts[0] / counts[1]).log() - self._sampled - base) * early
        base += moved
        return moved

    def _check(self, norm: Tensor) -> Tensor:
        """Whether a gradient may be applied. NaN fails, and padding alone changes nothing."""
        peak, tame = self._peak, norm < _EXPLOSION * self._peak
        sound = tame & (norm > 0)
        self.refused += ~tame
        risen = torch.where(norm.isfinite() & ~tame, _PEAK_RISE * peak, peak)
        peak.copy_(torch.where(sound, norm.maximum(_PEAK_FADE * peak).clamp(min=1), risen))
        return sound

    def tensors(self) -> dict[str, Tensor]:
        own = {"dense_sums": self._sums, "gradient_peak": self._peak, "counts": self._counts}
        return self.model.tensors() | {name: tensor.cpu().clone() for name, tensor in own.items()}

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        self.model.load(tensors)
        self.model.level.zero_()
        self._sums.copy_(tensors["dense_sums"])
        self._peak.copy_(tensors["gradient_peak"])
        self._counts.copy_(tensors["counts"])
