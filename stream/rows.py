"""A log file's rows, each with its place in the file. Nothing here guesses a value's type."""

import codecs
import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

import fsspec
import msgspec

from clickloop.errors import ClickloopError
from clickloop.events import MAX_RECORD_BYTES
from clickloop.source_config import SourceConfig

_DELIMITERS = ",\t;|"
_TITLE_LINES = 50  # that may stand above a header


class Row(NamedTuple):
    origin: str
    values: dict[str, Any]
    data: bytes | None = None  # as it stood in the file, where that can be had
    fault: str | None = None  # why it has no values


def column_key(name: str) -> str:
    """One spelling for "Ad ID", "ad-id" and "ad_id"."""
    return "_".join(name.casefold().replace("-", " ").split())


def read_rows(
    path: str, source: SourceConfig, columns: Sequence[str] | None, wanted: set[str], key: str
) -> Iterator[Row]:
    """Reads JSON lines, Parquet or, by default, delimited text.

    `wanted` has the `column_key` of every column that is needed. A text file's header is the first
    line that names the column `key`, unless `columns` stands in for a header.
    """
    suffixes = {suffix.lower() for suffix in PurePosixPath(path).suffixes}
    try:
        with fsspec.open(path, "rb", compression="infer", expand=False) as file:
            if suffixes & {".parquet", ".pq"}:
                yield from _parquet(path, file, wanted)
            elif suffixes & {".jsonl", ".ndjson", ".json"}:
                yield from _json_lines(path, file)
            else:
                text = io.TextIOWrapper(file, source.encoding, newline="")
                yield from _delimited(path, text, source, columns, key)
    except FileNotFoundError:
        raise ClickloopError(f"{path}: no such file") from None
    except UnicodeError as error:
        raise ClickloopError(
            f"{path} is not {source.encoding} text ({error}): set source.encoding"
        ) from None
    except (OSError, EOFError, LookupError, ValueError, ImportError) as error:
        raise ClickloopError(f"cannot read {path}: {error}") from None


def _parquet(path: str, file: IO[bytes], wanted: set[str]) -> Iterator[Row]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file)
    names = [name for name in table.schema_arrow.names if column_key(name) in wanted]
    batches = table.iter_batches(8192, columns=names, use_threads=False)
    rows = (
        row
        for batch in batches
        for row in _in_microseconds(batch).to_pylist(maps_as_pydicts="lossy")
    )
    for number, values in enumerate(rows, 1):
        yield Row(f"{path} row {number}", values)


def _in_microseconds(batch: Any) -> Any:
    """Python's datetime cannot hold the nanoseconds that pandas writes."""
    import pyarrow

    fields = [
        field.with_type(pyarrow.timestamp("us"))
        if pyarrow.types.is_timestamp(field.type)
        else field
        for field in batch.schema
    ]
    return batch.cast(pyarrow.schema(fields), safe=False)


def _json_lines(path: str, file: IO[bytes]) -> Iterator[Row]:
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    for number, line in enumerate(file, 1):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            origin = f"{path} line {number}"
            try:
                yield Row(origin, decode(line), line)
            except ValueError as error:
                yield Row(origin, {}, line, f"it is not one JSON object: {error}")
            except RecursionError:
                yield Row(origin, {}, line, "it is nested too deeply")


def _delimited(
    path: str, text: IO[str], source: SourceConfig, columns: Sequence[str] | None, key: str
) -> Iterator[Row]:
    csv.field_size_limit(MAX_RECORD_BYTES)
    top = list(itertools.islice(text, _TITLE_LINES))
    if not any(line.strip() for line in top):
        return
    delimiter, names, skipped = _layout(path, top, source.delimiter or _DELIMITERS, columns, key)
    # Tab-separated logs are seldom quoted, and then a quotation mark is just a character.
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and columns else csv.QUOTE_MINIMAL
    lines = itertools.chain(top[skipped:], text)
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True)
    nulls, width, line = dict.fromkeys(source.null), len(names), skipped
    try:
        for cells in reader:
            first_line, line = line + 1, skipped + reader.line_num
            origin = f"{path} line {first_line}"
            values = list(map(str.strip, cells))
            if not any(values) or values[:width] == names:
                continue
            if line > first_line and any(_holds_rows(cell, delimiter, width) for cell in cells):
                raise ClickloopError(f"{origin}: a quotation mark takes in the rows below it")
            data = delimiter.join(cells).encode()
            if len(values) < width or any(values[width:]):
                yield Row(origin, {}, data, f"it has {len(values)} cells for {width} columns")
            else:
                found = map(nulls.get, values, values)
                yield Row(origin, dict(zip(names, found, strict=False)), data)
    except csv.Error as error:
        # After a stray quotation mark, where the rows begin and end is anyone's guess.
        raise ClickloopError(f"{path} line {line + 1}: {error}; check its quotes") from None


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    """Two stray quotes in one column make a cell with a row's delimiters for each line break."""
    return 0 < cell.count("\n") * (width - 1) == cell.count(delimiter)


def _layout(
    path: str, top: list[str], delimiters: str, columns: Sequence[str] | None, key: str
) -> tuple[str, list[str], int]:
    """The delimiter, the column names, and how many lines come before the rows."""
    for number, line in enumerate(top):
        splits = [
            (d, [c.strip() for c in next(csv.reader([line], delimiter=d), [])]) for d in delimiters
        ]
        for delimiter, cells in sorted(splits, key=lambda split: -len(split[1])):
            if columns and len(cells) == len(columns):
                return delimiter, list(columns), 0
            if not columns and column_key(key) in map(column_key, cells):
                while not cells[-1]:
                    cells.pop()
                return delimiter, cells, number + 1
    if columns:
        raise ClickloopError(f"{path}: no line has the {len(columns)} cells of source.columns")
    raise ClickloopError(
        f"{path}: no header has the column {key!r}; the file starts {top[0].strip()!r:.200}. "
        "Name the ads' column in source.ad_id or, if there is no header, list source.columns"
    )
