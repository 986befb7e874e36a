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
from trainer.memory import widen_heap
from trainer.models import build

_EXPLOSION = 100.0  # times the recent peak of the gradient's norm
_PEAK_FADE, _PEAK_RISE = 0.999, 1.01  # a step; and a refused one, lest a lasting change stall it
_BASE_CLICKS = 1000
_OFFSET_MEMORY = 800.0  # clicks, about


class Learner:
    def __init__(self, blueprint: Blueprint, config: TrainConfig, device: torch.device) -> None:
        widen_heap()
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
        self.dense = parameters_to_vector(self._parameters).detach()
        vector_to_parameters(self.dense, self._parameters)
        self._sums = torch.zeros_like(self.dense)
        self._peak = torch.full((), _EXPLOSION, device=device)
        self._counts = torch.full((2,), 0.5, device=device)  # of the first clicks and non-clicks
        self.refused = torch.zeros((), dtype=torch.int64, device=device)  # steps

    def step(self, batch: Batch) -> Tensor:
        """Learns a batch. Returns the logits that it gave the batch beforehand."""
        tally = torch.stack([batch.labels.sum(), (batch.real - batch.labels).sum()])
        scores, slope = self.backward(batch, tally)
        self.apply(slope)
        return scores

    def backward(self, batch: Batch, tally: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and slope of some examples, in a step with `tally` clicks and non-clicks.

        A slope is the dense gradient, then the two sums of the offset's Newton step. Slopes add up
        over examples, as do the gradients that are left in the tables.
        """
        if not batch.targets.size:
            self._rebase(tally)
            return self.dense.new_empty(0), self.dense.new_zeros(len(self.dense) + 2)
        logits = self.model.click_logits(batch)
        scores, labels, real = logits.detach(), batch.labels, batch.real
        # The model learns as if it had no offset, which then has only its lag to make up for.
        shift = self._sampled - self.model.offset + self._rebase(tally)
        logits.dot((torch.sigmoid(scores + shift) - labels) * real).backward()  # log loss's slope
        grads = []
        for parameter in self._parameters:
            assert parameter.grad is not None
            grads.append(parameter.grad.flatten())
            parameter.grad = None
        rates = torch.sigmoid(scores + self._sampled) * real
        return scores, torch.cat([*grads, (labels - rates).sum()[None], rates.dot(1 - rates)[None]])

    def apply(self, slope: Tensor) -> None:
        grad, (missed, curvature) = slope[:-2], slope[-2:]
        sound = self._check(grad.dot(grad).sqrt())
        step = Step(self._dense_rate, self._decay, sound)
        self.model.embeddings.kernels.update_dense(self.dense, self._sums, grad, step)
        for table, rate in self._tables:
            table.update(step._replace(rate=rate * table.pace))
        self.model.offset.add_((missed / (_OFFSET_MEMORY + curvature)).where(sound, 0))

    def _rebase(self, tally: Tensor) -> Tensor:
        """Starts the model at the average click rate, and returns how far that has just moved.

        Otherwise the first rows would all learn it, and any id that came later would lack it.
        """
        counts, base = self._counts, self.model.base
        early = (counts[0] < _BASE_CLICKS) & (tally.sum() > 0)
        counts += tally * early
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
