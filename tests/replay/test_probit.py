import math
from statistics import NormalDist

import numpy as np
import pytest
from river.linear_model import AdPredictor

from simulator.probit import Probit


def test_one_click_moves_its_weights_as_the_equations_say():
    model = Probit.fit(np.array([[1.0, 1, 0]]), np.array([1]))
    v = NormalDist().pdf(0) / 0.5
    assert model.means.tolist() == pytest.approx([v / math.sqrt(3)] * 2 + [0])
    assert model.variances.tolist() == pytest.approx([1 - v * v / 3] * 2 + [1])
    expected = NormalDist().cdf(model.means[0] / math.sqrt(1 + model.variances[0]))
    assert model.predict(np.array([[1.0, 0, 0]]))[0] == pytest.approx(expected)


def test_it_finds_known_weights():
    random, weights = np.random.default_rng(0), [-1.5, 0.5, -0.25]
    features = np.column_stack([np.ones(50_000), random.normal(size=(50_000, 2))])
    labels = (features @ weights + random.normal(size=50_000) > 0).astype(np.int64)
    assert Probit.fit(features, labels).means.tolist() == pytest.approx(weights, abs=0.04)


def test_it_is_rivers_adpredictor():
    random, oracle = np.random.default_rng(0), AdPredictor(beta=1, epsilon=0)
    bins = random.integers(4, size=(300, 3)) + np.array([0, 4, 8])
    labels = (random.random(300) < 0.1 + bins[:, 0] / 10).astype(np.int64)
    for row, label in zip(bins.tolist(), labels, strict=True):
        oracle.learn_one(dict.fromkeys(row, 1), bool(label))
    features = np.column_stack([np.eye(12)[bins].sum(1), np.ones(300)])  # River adds a bias
    expected = [oracle.predict_proba_one(dict.fromkeys(row, 1))[True] for row in bins.tolist()]
    assert Probit.fit(features, labels).predict(features).tolist() == pytest.approx(expected)
