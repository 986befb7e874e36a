"""Columns that Arrow has read, with each distinct value made, and later parsed, only once.

NumPy is imported late: logs in JSON need none, and start sooner without it.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self


class Coded(list[Any]):
    """A column's cells, which also knows its distinct `values` and each cell's place among them."""

    def __init__(self, values: Sequence[Any], codes: Any) -> None:
        import numpy as np

        super().__init__(np.fromiter(values, object, len(values))[codes].tolist())
        self.values, self.codes = values, codes

    @classmethod
    def of(cls, array: Any, clean: Callable[[list[Any]], Sequence[Any]] = list) -> Self:
        """From Arrow's array of strings, numbers or flags. `clean` is given its distinct values."""
        encoded = array.dictionary_encode()
        values, codes = encoded.dictionary.to_numpy(zero_copy_only=False).tolist(), encoded.indices
        if codes.null_count:
            values, codes = [*values, None], codes.fill_null(len(values))
        return cls(clean(values), codes.to_numpy())

    def each(self, parse: Callable[[Any], Any]) -> "Coded":
        return Coded(list(map(parse, self.values)), self.codes)


def packed_rows(columns: Sequence[tuple[Callable[[Any], bytes], Sequence[Any]]]) -> list[bytes]:
    """Each column comes with what makes eight bytes of a cell. Joins those of each row."""
    import numpy as np

    parts = []
    for pack, cells in columns:
        values, codes = (cells.values, cells.codes) if isinstance(cells, Coded) else (cells, ...)
        parts.append(np.frombuffer(b"".join(map(pack, values)), np.int64)[codes])
    rows: list[bytes] = np.array(parts).T.copy().view(f"V{8 * len(parts)}").ravel().tolist()
    return rows
