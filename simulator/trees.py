"""Genie's other click model: boosted trees, here LightGBM's."""

from collections.abc import Callable

import numpy as np

from serving.auction import Floats, Ints

_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "num_leaves": 8,
    "min_data_in_leaf": 300,  # it is asked about the rows that it learned, so it must not know them
    "num_threads": 1,
    "deterministic": True,
    "verbose": -1,
}


def tree_rates(features: Floats, kinds: Ints, labels: Ints) -> Callable[[Floats], Floats]:
    import lightgbm  # slow to load, and seldom asked for

    width, count = features.shape[1], int(kinds.max()) + 1
    trees = lightgbm.train(
        _SETTINGS, lightgbm.Dataset(np.column_stack([features, kinds]), labels), 80
    )

    def rates(rows: Floats) -> Floats:
        inputs = (np.column_stack([rows[:, :width], np.full(len(rows), k)]) for k in range(count))
        return np.column_stack([np.asarray(trees.predict(own, num_threads=1)) for own in inputs])

    return rates
