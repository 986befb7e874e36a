"""What keeps the optimiser safe to leave alone."""

import numpy as np
import pytest
import torch

from tests.support.models import PAGES, batch, check_that_a_bad_update_is_refused, trained
from trainer.guard import ClickRate


@pytest.mark.parametrize("backend", ["cpu", "plain"])
@pytest.mark.parametrize("factor", [float("nan"), float("inf"), 1e6])
@pytest.mark.parametrize("name", ["dstn", "memonet"])
def test_a_non_finite_or_exploding_update_is_never_applied(name, backend, factor):
    check_that_a_bad_update_is_refused(name, backend, factor)


def test_a_rare_click_is_no_explosion():
    learner, examples = trained("dnn", 0), batch(PAGES[:64])
    for step in range(600):
        learner.step(
            examples._replace(labels=(torch.arange(256) == 0).long() * (step % 299 == 298))
        )
    assert learner.refused == 0


def test_learning_does_not_stall_as_the_sums_grow():
    """After a long steady time, the labels turn over."""

    def steps_to_adapt(age):
        learner, examples = trained("lr", 0, memory=20), batch(PAGES[:16])
        noise = torch.Generator().manual_seed(0)
        for _ in range(age):
            learner.step(examples._replace(labels=torch.randint(2, (64,), generator=noise)))
        turned = examples._replace(labels=torch.arange(64) // 4 % 2)
        signs = 2 * turned.labels - 1
        return next(n for n in range(5000) if (learner.step(turned) * signs).mean() > 1.5)

    assert steps_to_adapt(2000) <= 1.3 * steps_to_adapt(100)


def advice(rates, change=4.0):
    guard, draw = ClickRate(), np.random.default_rng(0).binomial
    return [guard.see(256, draw(256, rate), change) for rate in rates], guard


@pytest.mark.parametrize(
    ("rate", "alarm"), [(0.0, "collapse"), (0.003, "collapse"), (0.5, "spike")]
)
def test_a_collapse_or_a_spike_stops_learning_until_it_is_over(rate, alarm):
    during, guard = advice([0.05] * 100 + [rate] * 100)
    assert (during[100:].count("learn") <= 3, guard.alarm) == (True, alarm)
    after, guard = advice([0.05] * 100 + [rate] * 100 + [0.05] * 50)
    assert after[-40:] == ["learn"] * 40 and guard.alarm == ""
    assert guard.usual == pytest.approx(0.05, rel=0.15)


@pytest.mark.parametrize("usual", [0.001, 0.05, 0.4])
def test_days_and_nights_and_a_slow_decline_raise_no_alarm(usual):
    steps = np.arange(20_000)
    assert "drop" not in advice(usual * 2 ** (np.sin(steps / 200) / 2 - steps / 20_000))[0]


def test_the_guard_can_be_switched_off():
    assert set(advice([0.05] * 100 + [0] * 100, change=0)[0]) == {"learn"}
