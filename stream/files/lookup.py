"""Finds a value in a row by its column's name or its dotted path, however that is spelled."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

from stream.files.cells import unpacked

Values = dict[str, Any]


def column_key(name: str) -> str:
    """One spelling for "Ad ID", "ad-id" and "ad_id"."""
    return "_".join(name.casefold().replace("-", " ").split())


class _Keys(dict[Any, str]):
    def __init__(self) -> None:
        self.plain: set[str] = set()  # names that are their own keys

    def __missing__(self, name: Any) -> str:
        if len(self) > 10_000:
            self.clear()
            self.plain.clear()
        self[name] = column_key(str(name))
        if self[name] == name:
            self.plain.add(name)
        return self[name]


KEYS = _Keys()
"""`column_key`, remembered."""


def by_key(values: Values) -> Values:
    if KEYS.plain.issuperset(values):
        return values.copy()
    return dict(zip(map(KEYS.__getitem__, values), values.values(), strict=True))


def finder(path: str) -> Callable[[Values], Any]:
    """For rows that have been through `by_key`. The path "" finds nothing."""
    key, steps = column_key(path), [column_key(step) for step in path.split(".")]
    if len(steps) == 1:
        return methodcaller("get", key or None)

    def find(values: Any) -> Any:
        if key in values:
            return values[key]
        values = values.get(steps[0])
        for step in steps[1:]:
            if not isinstance(values := unpacked(values), dict):
                return None
            values = by_key(values).get(step)
        return values

    return find
