import numpy as np
import pytest
from estimators.bandits import gaussian, ips, snips

from simulator.estimates import CLUSTERS
from simulator.importance import Logged, Target, estimate

RATES, TARGET = np.array([0.02, 0.05, 0.1, 0.3]), np.array([0.1, 0.1, 0.3, 0.5])


def bandit(seed, chances=(0.55, 0.3, 0.1, 0.05), count=4000):
    random, chances = np.random.default_rng(seed), np.array(chances)
    ads = random.choice(4, count, p=chances)
    rewards, clusters = 1.0 * (random.random(count) < RATES[ads]), np.arange(count) % CLUSTERS
    requests, biased = np.bincount(clusters) * 1.0, RATES / 2 + 0.02
    logged = Logged(TARGET[ads] / chances[ads], rewards, biased[ads], clusters)
    found = estimate(logged, Target(requests, requests, requests * (TARGET @ biased), 1))
    return found, zip(chances[ads], rewards, TARGET[ads], strict=True)


def test_it_agrees_with_vw_estimators():
    found, examples = bandit(0)
    oracles = ips.Estimator(), snips.Estimator(), gaussian.Interval()
    for example in examples:
        for oracle in oracles:
            oracle.add_example(*example)
    assert found["ips"].value == pytest.approx(oracles[0].get())
    assert found["self_normalised"].value == pytest.approx(oracles[1].get())
    assert [found["ips"].low, found["ips"].high] == pytest.approx(oracles[2].get(), abs=0.006)


@pytest.mark.parametrize("method", ["ips", "self_normalised", "doubly_robust", "clipped"])
def test_each_is_unbiased_and_its_interval_holds_the_truth(method):
    found, truth = [bandit(seed)[0][method] for seed in range(200)], TARGET @ RATES
    assert np.mean([own.value for own in found]) == pytest.approx(truth, abs=0.004)
    assert np.mean([own.low <= truth <= own.high for own in found]) >= 0.9


def test_only_the_clipped_interval_knows_what_the_log_never_explored():
    found, truth = bandit(0, (0.6, 0.3, 0.1, 0))[0], TARGET @ RATES
    assert found["ips"].high < truth < found["clipped"].high
