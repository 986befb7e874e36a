"""CSV and its relatives: where the header is, and each row's cells as text."""

import csv
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

from clickloop.errors import ClickloopError
from clickloop.events import MAX_RECORD_BYTES
from clickloop.records import Reject
from clickloop.source_config import SourceConfig
from stream.files.blocks import Cells
from stream.files.coded import Coded
from stream.files.lookup import column_key
from stream.files.table import Column

DELIMITERS = ",\t;|\x01"
TITLE_LINES = 50  # that may stand above a header

_BLOCK = 2**19  # characters that are read at once
_COLUMNS, _MOST_BLOCKS = 50, 16  # each so many columns add a block, as a column has a fixed cost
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
    text: IO[str],
    source: SourceConfig,
    columns: Sequence[str] | None,
    wanted: set[str],
    key: str,
    others: bool = True,
) -> Iterator[Cells | Reject]:
    """Unless the `others` are asked for, it gives only the `wanted` columns."""
    top = list(itertools.islice(text, TITLE_LINES))
    if not any(line.strip() for line in top) and len(top) < TITLE_LINES:
        return
    delimiters = source.delimiter or DELIMITERS
    delimiter, header, skipped = _layout(path, top, delimiters, columns, wanted, key)
    # Tab-separated logs are seldom quoted, and then a quotation mark is just a character.
    quoted = not (delimiter == "\t" and columns) if source.quoted is None else source.quoted
    rows = _Rows(
        path, header, delimiter, quoted, source.null, skipped + 1, None if others else wanted
    )
    lines, size = top[skipped:], _BLOCK * min(1 + len(header) // _COLUMNS, _MOST_BLOCKS)
    while lines := lines + text.readlines(size):
        yield from rows.plain(lines) or rows.parsed(lines, text)
        lines = []


class _Rows:
    """The lines below a header, of which `_line` is the next."""

    def __init__(
        self,
        path: str,
        header: list[str],
        delimiter: str,
        quoted: bool,
        nulls: Iterable[str],
        line: int,
        wanted: set[str] | None,
    ) -> None:
        self._path, self._delimiter, self._quoted, self._line = path, delimiter, quoted, line
        self._names, self._nulls = column_names(header), dict.fromkeys(nulls)
        self._header = header[: len(self._names)]
        self._kept = {
            place: name
            for place, name in enumerate(self._names)
            if wanted is None or column_key(name) in wanted
        }
        self._suspect = {"", header[0]}  # first cells, of a row that may be empty or another header

    def plain(self, lines: list[str]) -> list[Cells]:
        """Nothing, unless each line is a row that only needs cutting at its delimiters."""
        text, longest = "".join(lines), max(map(len, lines))
        if (self._quoted and '"' in text) or self._delimiter == " " or longest > MAX_RECORD_BYTES:
            return []
        try:
            arrays = _cut(text.encode(), self._delimiter, len(self._names), {0, *self._kept})
        except ValueError:
            return []
        if not self._suspect.isdisjoint(_stripped(Coded.of(arrays[0]).values)):
            return []
        columns = [Coded.of(arrays[place], self._cleaned) for place in self._kept]
        numbers = range(self._line, self._line + len(lines))
        self._line = numbers.stop
        return [self._cells(numbers, columns, lambda n: lines[n].rstrip("\r\n"))]

    def parsed(self, lines: list[str], rest: Iterator[str]) -> Iterator[Cells | Reject]:
        """It takes from `rest` what a quoted cell needs to end."""
        delimiter, width, start = self._delimiter, len(self._names), self._line
        reader = split_lines(itertools.chain(lines, rest), delimiter, self._quoted, strict=True)
        rows: dict[int, list[str]] = {}  # by their first lines
        try:
            while reader.line_num < len(lines):
                first = self._line
                cells = next(reader)
                self._line = start + reader.line_num
                spread = self._line > first + 1  # over several lines
                if len(cells) != width or spread or cells[0].strip(_PADDING) in self._suspect:
                    values = [cell.strip(_PADDING) for cell in cells]
                    if not any(values) or values[:width] == self._header:
                        continue
                    ragged = len(values) < width or any(values[width:])
                    if spread and (ragged or _holds_rows(cells, delimiter, width)):
                        raise csv.Error("a quotation mark takes in the rows below it")
                    if ragged:
                        yield from self._block(rows)
                        reason = f"it has {len(values)} cells for {width} columns"
                        yield Reject(
                            reason, f"{self._path} line {first}", delimiter.join(cells).encode()
                        )
                        continue
                rows[first] = cells
        except csv.Error as error:
            yield from self._block(rows)
            raise StrayQuote(f"{self._path} line {first}: {error}; {_QUOTES}") from None
        yield from self._block(rows)

    def _block(self, found: dict[int, list[str]]) -> Iterator[Cells]:
        """Empties `found`."""
        numbers, rows = list(found), list(found.values())
        found.clear()
        if rows:
            every = list(zip(*rows, strict=False))
            columns = [self._cleaned(every[place]) for place in self._kept]
            yield self._cells(numbers, columns, lambda n: self._delimiter.join(rows[n]))

    def _cleaned(self, cells: Column) -> Column:
        cells, nulls = _stripped(cells), self._nulls
        return cells if nulls.keys().isdisjoint(cells) else list(map(nulls.get, cells, cells))

    def _cells(
        self, lines: Iterable[int], columns: Iterable[Column], row: Callable[[int], str]
    ) -> Cells:
        named = dict(zip(self._kept.values(), columns, strict=True))
        return Cells([f"{self._path} line {n}" for n in lines], named, lambda n: row(n).encode())


def _cut(data: bytes, delimiter: str, width: int, places: set[int]) -> dict[int, Any]:
    """Arrow's strings for the columns at `places`. A row of another width is a `ValueError`."""
    import pyarrow.csv

    pyarrow.enable_signal_handlers(False)  # or a request to stop would be an error in reading
    names, kinds = list(map(str, range(width))), dict.fromkeys(map(str, places), pyarrow.string())
    table = pyarrow.csv.read_csv(
        pyarrow.py_buffer(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
        pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=kinds, include_columns=list(kinds)),
    )
    return {place: table[str(place)].combine_chunks() for place in places}


def _stripped(cells: Column) -> Column:
    padded = any(map("".join(cells).__contains__, _PADDING))
    return list(map(str.strip, cells, itertools.repeat(_PADDING))) if padded else cells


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
        if len(line) > MAX_RECORD_BYTES:
            continue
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
