"""Which columns hold numbers, and with what decimal mark."""

import contextlib
from collections.abc import Sequence

from clickloop.errors import BadRecord
from stream.files.cells import parse_number
from stream.files.dates import Ambiguous
from stream.guess.column import Column
from stream.guess.draft import Draft


def _read(column: Column, mark: str | None) -> list[float]:
    numbers = []
    for value in column.some:
        with contextlib.suppress(BadRecord, Ambiguous):
            if not isinstance(value, bool):
                numbers.append(parse_number(value, column.name, mark) or 0.0)
    return numbers


def numbers_of(column: Column) -> list[float] | None:
    """Some of its values, if nearly all are numbers."""
    numbers = max((_read(column, mark) for mark in (None, ".", ",")), key=len)
    spare = max(0.02 * len(column.some), len(column.some) >= 10)
    return numbers if numbers and len(numbers) >= len(column.some) - spare else None


def guess_decimal(columns: Sequence[Column], usual: str, draft: Draft) -> None:
    """`usual` is the mark that goes with the file's delimiter."""
    commas = [text for column in columns for text in column.counts if "," in text]
    if not commas:
        return
    point, comma = (sum(len(_read(column, mark)) for column in columns) for mark in ".,")
    mark = usual if point == comma else "." if point > comma else ","
    if max(point, comma) >= sum(len(_read(column, None)) for column in columns):
        draft.set("source.decimal", mark, f"as in {commas[0]:.20}")
    if point == comma:
        draft.doubt("source.decimal", f"{commas[0]!r:.30} could have decimals or thousands")
