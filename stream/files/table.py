"""Some rows of a log, held by column, so that mapping them takes no Python for each cell."""

from collections.abc import Callable, Hashable, Sequence, Set
from itertools import repeat
from operator import contains
from types import NoneType
from typing import Any

from stream.files.coded import Coded
from stream.files.lookup import KEYS, Values, by_key, finder

Column = Sequence[Any]

_ROWS = " rows"  # no `column_key` has a space
_FEW = 16  # cells, among which it is not worth looking for equal ones
_EXACT = ({str, NoneType}, {int, NoneType}, {bool, NoneType})  # 1 == True, and they read apart


class Table:
    """`columns` are under their `column_key`. A cell with no value is None."""

    def __init__(self, size: int, columns: dict[str, Column]) -> None:
        self._size, self.columns = size, columns

    @classmethod
    def of_rows(cls, rows: Sequence[Values], wanted: Set[str]) -> "Table":
        names = set().union(*rows)
        if any(KEYS[name] != name and KEYS[name] in wanted for name in names):
            rows = list(map(by_key, rows))
            names = set().union(*rows)
        columns = {key: list(map(dict.get, rows, repeat(key))) for key in names & wanted}
        return cls(len(rows), {**columns, _ROWS: rows})

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> "Table":
        return Table(len(range(self._size)[span]), {k: c[span] for k, c in self.columns.items()})

    def take(self, places: list[int]) -> "Table":
        """The rows at some places, which rise."""
        if len(places) == self._size:
            return self
        return Table(len(places), {k: [c[n] for n in places] for k, c in self.columns.items()})

    def find(self, path: str) -> Column | None:
        """By name or dotted path. None stands for a column that no row has."""
        own = self.columns.get(KEYS[path]) if path else None
        if "." not in path or not (maps := self.columns.get(key := KEYS[path.partition(".")[0]])):
            return own
        find = finder(path)
        cells = zip(own or repeat(None), maps, strict=False)
        return [find({key: outer}) if cell is None else cell for cell, outer in cells]

    def cells(self, path: str) -> Column:
        return self.find(path) or [None] * self._size

    def have(self, name: str) -> list[bool]:
        """Whether each row has this key, even with no value."""
        rows = self.columns.get(_ROWS) or [self.columns] * self._size
        return list(map(contains, rows, repeat(KEYS[name])))


def by_kind[K: Hashable, R](
    kinds: Sequence[K], work: Callable[[K, list[int]], Sequence[R]]
) -> Sequence[R]:
    """Gives `work` each kind of row with its places, and puts the results back in order."""
    results = {
        kind: work(kind, [place for place, own in enumerate(kinds) if own == kind])
        for kind in dict.fromkeys(kinds)
    }
    if len(results) == 1:
        return results[kinds[0]]
    each_kind = {kind: iter(own) for kind, own in results.items()}
    return [next(each_kind[kind]) for kind in kinds]


def each[R](parse: Callable[[Any], R], column: Column) -> list[R]:
    """Parses a column's cells, and equal ones only once."""
    if isinstance(column, Coded):
        return column.each(parse)
    if len(column) < _FEW or not any(map(set(map(type, column)).issubset, _EXACT)):
        return list(map(parse, column))
    distinct = dict.fromkeys(column)
    parsed = list(map(parse, distinct))
    if len(parsed) == len(column):
        return parsed
    return list(map(dict(zip(distinct, parsed, strict=True)).__getitem__, column))
