"""Picks the features of a context, or of an ad, out of a row."""

from collections.abc import Mapping, Set
from typing import Any

from clickloop.config import FeatureKind
from clickloop.source_config import SourceConfig
from stream.files.cells import parse_list, parse_number, unpacked
from stream.files.lookup import Values, column_key, finder


class FeatureColumns:
    def __init__(
        self,
        kinds: Mapping[str, FeatureKind],
        paths: Mapping[str, str],
        source: SourceConfig,
        also_keys: Set[str],
    ) -> None:
        """`also_keys` are the names that an event has for keys of its own, such as `price`."""
        self.columns = [paths.get(name, name) for name in kinds]
        self._source, self._names = source, list(kinds)
        self._keys: list[Any] = [column_key(path) or None for path in self.columns]
        self._nested = [(n, finder(path)) for n, path in enumerate(self.columns) if "." in path]
        self._also_keys = also_keys & set(kinds)
        self._numbers = [name for name in kinds if kinds[name] == "number"]
        self._sets = [name for name in kinds if kinds[name] == "set"]

    def __call__(self, row: Values, given: Any) -> Values:
        """The row's own columns, over the map of features that it has `given`, if any."""
        cells = list(map(row.get, self._keys))
        for place, find in self._nested:
            cells[place] = find(row)
        found = {n: cell for n, cell in zip(self._names, cells, strict=True) if cell is not None}
        is_map = isinstance(given := unpacked(given), dict)
        for name in self._also_keys if is_map else ():
            found.pop(name, None)  # an ad's own `price` is what it paid, and not that feature
        decimal = self._source.decimal
        for name in self._numbers:
            if name in found:
                found[name] = parse_number(found[name], name, decimal)
        for name in self._sets:
            if name in found:
                found[name] = parse_list(found[name], self._source.list_separator)
        return given | found if is_map else found
