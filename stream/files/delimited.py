"""CSV and its relatives: where the header is, and each row's cells as text."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clickloop.errors import ClickloopError
from clickloop.events import MAX_RECORD_BYTES
from clickloop.source_config import SourceConfig
from stream.files.lookup import column_key

DELIMITERS = ",\t;|\x01"
TITLE_LINES = 50  # that may stand above a header

_PADDING = " \t\r\n\xa0\ufeff\x00\x1a"
_HAS_PADDING = re.compile(f"[{_PADDING}]").search
_QUOTES = "check its quotes or, if they are mere characters, set source.quoted = false"


class StrayQuote(ClickloopError):
    """After it, where the rows begin and end is anyone's guess."""


def split_lines(lines: Iterable[str], delimiter: str, quoted: bool, strict: bool = False) -> Any:
    csv.field_size_limit(MAX_RECORD_BYTES)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=True
    )


def column_names(cells: Sequence[str]) -> list[str]:
    """A column with no name of its own is named for its place."""
    names: dict[str, str] = {}
    last = max((place for place, cell in enumerate(cells, 1) if cell), default=0)
    for place, cell in enumerate(cells[:last], 1):
        while not cell or column_key(cell) in names:
            cell = f"{cell or 'column'}_{place}"
        names[column_key(cell)] = cell
    return list(names.values())


def read_delimited(
    path: str,
    text: Iterable[str],
    source: SourceConfig,
    columns: Sequence[str] | None,
    wanted: set[str],
    key: str,
) -> Iterator[tuple[str, dict[str, Any], bytes, str | None]]:
    """Each row's origin, values, bytes and fault."""
    top = list(itertools.islice(text, TITLE_LINES))
    if not any(line.strip() for line in top) and len(top) < TITLE_LINES:
        return
    delimiters = source.delimiter or DELIMITERS
    delimiter, header, skipped = _layout(path, top, delimiters, columns, wanted, key)
    names = column_names(header)
    # Tab-separated logs are seldom quoted, and then a quotation mark is just a character.
    quoted = not (delimiter == "\t" and columns) if source.quoted is None else source.quoted
    reader = split_lines(itertools.chain(top[skipped:], text), delimiter, quoted, strict=True)
    nulls, width, line = dict.fromkeys(source.null), len(names), skipped
    header = header[:width]
    try:
        for cells in reader:
            first_line, line = line + 1, skipped + reader.line_num
            origin = f"{path} line {first_line}"
            padded = _HAS_PADDING("".join(cells))
            values = [cell.strip(_PADDING) for cell in cells] if padded else cells
            if not any(values) or values[:width] == header:
                continue
            ragged = len(values) < width or any(values[width:])
            if line > first_line and (ragged or _holds_rows(cells, delimiter, width)):
                raise StrayQuote(
                    f"{origin}: a quotation mark takes in the rows below it; {_QUOTES}"
                )
            data = delimiter.join(cells).encode()
            if ragged:
                yield origin, {}, data, f"it has {len(values)} cells for {width} columns"
            else:
                yield (
                    origin,
                    dict(zip(names, map(nulls.get, values, values), strict=False)),
                    data,
                    None,
                )
    except csv.Error as error:
        raise StrayQuote(f"{path} line {line + 1}: {error}; {_QUOTES}") from None


def _holds_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Two stray quotes in one column make a cell with a row's delimiters for each line break."""
    for cell in cells:
        breaks = sum(map(bool, cell.splitlines())) - 1
        if 0 < breaks * (width - 1) <= cell.count(delimiter):
            return True
    return False


def _layout(
    path: str,
    top: list[str],
    delimiters: str,
    columns: Sequence[str] | None,
    wanted: set[str],
    key: str,
) -> tuple[str, list[str], int]:
    """The delimiter, the header's cells, and how many lines come before the rows."""
    headers = []
    for number, line in enumerate(top):
        for delimiter in delimiters:
            cells = [cell.strip() for cell in next(split_lines([line], delimiter, True), [])]
            if columns and len(columns) in (len(cells), line.count(delimiter) + 1):
                return delimiter, list(columns), 0
            keys = set(map(column_key, column_names(cells)))
            # The key may also be inside a cell that holds JSON.
            named = keys & {column_key(key), column_key(key.partition(".")[0])}
            if not columns and (named or {"ads", "request_id"} <= keys):
                headers.append((len(keys & wanted), len(cells), -number, delimiter, cells))
    if headers:
        _, _, above, delimiter, cells = max(headers)
        return delimiter, cells, 1 - above
    if columns:
        raise ClickloopError(f"{path}: no line has the {len(columns)} cells of source.columns")
    raise ClickloopError(
        f"{path}: no header has the column {key!r}; the file starts {top[0].strip()!r:.200}. "
        "Run `clickloop init` on it, or name the ads' column in source.ad_id or, if there is no "
        "header, list source.columns"
    )
