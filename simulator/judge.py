"""Click probabilities for pages that nobody saw, from the champion's and the challenger's scores.

Neither model can be trusted to judge its own choices, so a probit learns from the logged clicks how
far to believe the champion, and how far the challenger's departures from it.
"""

from typing import NamedTuple

import numpy as np
import torch

from serving.auction import Floats, Ints
from serving.ranking import probabilities

_LOGIT_RANGE = 15.0
_SLOT_EXAMPLES = 30  # that a slot needs in the log to have an effect of its own


class Scored(NamedTuple):
    """Ads in slots, with both models' top-slot logits."""

    slots: Ints
    champion: Floats
    challenger: Floats


class JudgeFeatures:
    """Slot, the champion's score and the gap, turned so that they are uncorrelated in the log.

    The probit takes its weights to be independent, and is slow to learn those that are not.
    """

    def __init__(self, logged: Scored) -> None:
        slots, counts = np.unique(logged.slots, return_counts=True)
        self._slots = slots[counts >= min(_SLOT_EXAMPLES, counts.max())]
        raw = self._raw(logged)
        self._centre = raw.mean(0)
        variances, axes = np.linalg.eigh(np.cov(raw, rowvar=False, bias=True))
        varied = variances > 1e-9
        self._turn = axes[:, varied] / np.sqrt(variances[varied])

    def __call__(self, scored: Scored) -> Floats:
        turned = (self._raw(scored) - self._centre) @ self._turn
        return np.column_stack([np.ones(len(turned)), turned])

    def _raw(self, scored: Scored) -> Floats:
        """A slot that the log lacks is like the nearest one above it."""
        champion, challenger = _probits(scored.champion), _probits(scored.challenger)
        below = scored.slots[:, None] >= self._slots[1:]
        return np.column_stack([below, champion, challenger - champion])


def _probits(logits: Floats) -> Floats:
    """On this scale, a calibrated model's score needs a weight of 1."""
    rates = probabilities(logits.clip(-_LOGIT_RANGE, _LOGIT_RANGE))
    return np.asarray(torch.special.ndtri(torch.from_numpy(rates)))
