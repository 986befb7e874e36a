"""Logits to click rates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def probabilities(logits: Any) -> NDArray[np.float64]:
    return np.asarray(np.exp(-np.logaddexp(0, -np.asarray(logits, np.float64))))
