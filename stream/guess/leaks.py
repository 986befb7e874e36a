"""Finds columns that give the label away: what is known only once the ad has been clicked."""

import contextlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from stream.guess import names


def named_for_afterwards(words: str) -> bool:
    outcome = names.CLICK.search(words) or names.AFTERWARDS.search(words)
    return bool(outcome) and (not names.BEFOREHAND.search(words) or words.startswith("next"))


def gives_away(values: Sequence[str | None], labels: Sequence[bool]) -> bool:
    clicked = [value for value, label in zip(values, labels, strict=True) if label]
    others = [value for value, label in zip(values, labels, strict=True) if not label]
    if len(clicked) < 3 or len(others) < 10:
        return False
    return any(test(clicked, others) for test in (_only_with_clicks, _apart, _apart_in_size))


def _only_with_clicks(clicked: list[str | None], others: list[str | None]) -> bool:
    """As a conversion is: always the same with no click, and with one, sometimes not."""
    usual, count = Counter(others).most_common(1)[0]
    telling, misleading = len(clicked) - clicked.count(usual), len(others) - count
    by_chance = (len(clicked) / (len(clicked) + len(others))) ** telling
    return by_chance < 1e-3 and misleading <= min(0.1 * telling, 0.01 * len(others))


def _apart(clicked: list[str | None], others: list[str | None]) -> bool:
    """What half of the rows say of each value foretells the other half's labels."""
    yes, no = Counter(clicked[::2]), Counter(others[::2])

    def foretold(values: list[str | None]) -> float:
        said = (yes[v] * len(others) > no[v] * len(clicked) for v in values)
        return sum(said) / len(values)

    return len(clicked) >= 10 and foretold(clicked[1::2]) > 0.97 and foretold(others[1::2]) < 0.02


def _apart_in_size(clicked: list[str | None], others: list[str | None]) -> bool:
    with contextlib.suppress(ValueError):
        yes, no = (np.array([float(v or 0) for v in values]) for values in (clicked, others))
        low, high = np.quantile(np.nan_to_num(no), [0.01, 0.99])
        return len(clicked) >= 10 and bool(max((yes < low).mean(), (yes > high).mean()) > 0.9)
    return False
