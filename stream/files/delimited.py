"""CSV and its relatives: where the header is, and each row's cells as text."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from clickloop.errors import ClickloopError
from clickloop.events import MAX_RECORD_BYTES
from clickloop.records import Reject
from clickloop.source_config import SourceConfig
from stream.files.blocks import BLOCK_ROWS, Cells
from stream.files.lookup import column_key
from stream.files.table import Column

DELIMITERS = ",\t;|\x01"
TITLE_LINES = 50  # that may stand above a header

_PADDING = " \t\r\n\xa0\ufeff\x00\x1a"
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
) -> Iterator[Cells | Reject]:
    top = list(itertools.islice(text, TITLE_LINES))
    if not any(line.strip() for line in top) and len(top) < TITLE_LINES:
        return
    delimiters = source.delimiter or DELIMITERS
    delimiter, header, skipped = _layout(path, top, delimiters, columns, wanted, key)
    names = column_names(header)
    # Tab-separated logs are seldom quoted, and then a quotation mark is just a character.
    quoted = not (delimiter == "\t" and columns) if source.quoted is None else source.quoted
    reader = split_lines(itertools.chain(top[skipped:], text), delimiter, quoted, strict=True)
    as_block = partial(_block, path, names, delimiter, dict.fromkeys(source.null))
    width, next_line = len(names), skipped + 1
    header = header[:width]
    suspect = ("", header[0])  # first cells, of a row that may be empty or another header
    rows: dict[int, list[str]] = {}  # by their first lines
    try:
        for cells in reader:
            first_line, next_line = next_line, skipped + reader.line_num + 1
            spread = next_line > first_line + 1  # over several lines
            if len(cells) != width or spread or cells[0].strip(_PADDING) in suspect:
                values = [cell.strip(_PADDING) for cell in cells]
                if not any(values) or values[:width] == header:
                    continue
                ragged = len(values) < width or any(values[width:])
                if spread and (ragged or _holds_rows(cells, delimiter, width)):
                    next_line = first_line
                    raise csv.Error("a quotation mark takes in the rows below it")
                if ragged:
                    yield from as_block(rows)
                    reason = f"it has {len(values)} cells for {width} columns"
                    yield Reject(
                        reason, f"{path} line {first_line}", delimiter.join(cells).encode()
                    )
                    continue
            rows[first_line] = cells
            if len(rows) == BLOCK_ROWS:
                yield from as_block(rows)
    except csv.Error as error:
        yield from as_block(rows)
        raise StrayQuote(f"{path} line {next_line}: {error}; {_QUOTES}") from None
    yield from as_block(rows)


def _block(
    path: str, names: list[str], delimiter: str, nulls: dict[str, None], found: dict[int, list[str]]
) -> Iterator[Cells]:
    """Empties `found`."""
    origins, rows = [f"{path} line {line}" for line in found], list(found.values())
    found.clear()
    columns: dict[str, Column] = {}
    padded = any(map("".join(map("".join, rows)).__contains__, _PADDING))
    cells: Column
    for name, cells in zip(names, zip(*rows, strict=False), strict=False):
        if padded and any(map("".join(cells).__contains__, _PADDING)):
            cells = list(map(str.strip, cells, itertools.repeat(_PADDING)))
        columns[name] = (
            cells if nulls.keys().isdisjoint(cells) else list(map(nulls.get, cells, cells))
        )
    if rows:
        yield Cells(origins, columns, lambda place: delimiter.join(rows[place]).encode())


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
