"""A version's level, against models whose jitter is known."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from trainer.level import Learned, Level
from trainer.logits import probabilities


def pages(*sizes):
    return [SimpleNamespace(labels=bytes(size)) for size in sizes]


def test_the_first_examples_of_a_batch_come_with_the_pages_that_hold_them():
    kept = np.array([0, 1, 0, 0, 1, 1, 1, 1], bool)
    first = Learned(pages(3, 1, 2, 2), np.arange(8), kept).first(2)
    assert (len(first.pages), first.derived.tolist()) == (3, [0, 1, 2, 3, 4, 5])
    assert first.kept.nonzero()[0].tolist() == [1, 4]


@pytest.mark.parametrize("negatives", [1, 0.2, 0.05])
def test_only_the_last_steps_nudge_is_taken_out_and_not_what_was_memorised(negatives):
    random, level, sampled = np.random.default_rng(0), Level(negatives), -math.log(negatives)
    truth = random.normal(-sampled, 0.5, (1000, 256))  # so that half of those learned are clicks
    rates = probabilities(truth + sampled)
    now = (truth + 0.3 + 1.5 * ((random.random(truth.shape) < rates) - rates)).ravel()
    for number, logits in enumerate(truth):
        places = 256 * number + np.arange(256)[:, None]
        batch = Learned(pages(*[4] * 64), places, np.ones(256, bool))
        level.add(batch, logits[None] + random.normal(0, 0.1))
    (shift,) = level.shifts(lambda own: now[None, own.derived[own.kept, 0]])
    assert shift == pytest.approx(-0.3, abs=0.05)
