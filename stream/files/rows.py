"""A log file's rows, each with its place in the file. Nothing here guesses a value's type."""

import codecs
import contextlib
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any, Literal, NamedTuple

import fsspec
import msgspec
from fsspec.compression import compr
from fsspec.utils import infer_compression

from clickloop.errors import BadRecord, ClickloopError, require, without_secrets
from clickloop.records import Reject
from clickloop.source_config import SourceConfig
from stream.files.blocks import BLOCK_ROWS, Cells, Lines, decode_line
from stream.files.coded import Coded
from stream.files.delimited import read_delimited
from stream.files.lookup import Values, column_key
from stream.files.paths import is_log, reading
from stream.files.table import Column

_BUFFER = 2**16
_FLAT_ROWS = 4096  # in a block: the more there are, the more of their cells are alike
_PLAIN_TYPES = {"string", "large_string", "float", "double", "bool"}  # of Arrow's
_ARROW_CODECS = {".zst": "zstd", ".lz4": "lz4"}


class LogFile(NamedTuple):
    format: Literal["Parquet", "JSON lines", "JSON", "text"]
    data: io.BufferedReader  # decompressed
    encoding: str
    stored: IO[bytes]

    def text(self) -> IO[str]:
        return io.TextIOWrapper(self.data, self.encoding, newline="")


@contextlib.contextmanager
def open_log(path: str, encoding: str) -> Iterator[LogFile]:
    """A byte-order mark overrides `encoding`."""
    suffixes = [suffix.lower() for suffix in PurePosixPath(path).suffixes] or [""]
    if suffixes[-1] in (
        ".xlsx",
        ".xls",
        ".ods",
        ".avro",
        ".orc",
    ):
        raise ClickloopError(f"cannot read {path}: save it as CSV, JSON lines or Parquet")
    require(not {".tar", ".tgz"}.intersection(suffixes), f"cannot read {path}: unpack it first")
    with reading(path), fsspec.open(path, "rb", expand=False) as stored:
        data = _decompressed(stored, suffixes[-1])
        start = data.peek(64)[:256]
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        elif start.startswith(codecs.BOM_UTF8):
            encoding = "utf-8-sig"
        opening = "".join(start.decode(encoding, "ignore").split())
        if start.startswith(b"PAR1") or {".parquet", ".pq"}.intersection(suffixes):
            yield LogFile("Parquet", data, encoding, stored)
        elif opening.startswith('[{"'):
            yield LogFile("JSON", data, encoding, stored)
        elif opening.startswith('{"') or {".jsonl", ".ndjson", ".json"}.intersection(suffixes):
            yield LogFile("JSON lines", data, encoding, stored)
        else:
            yield LogFile("text", data, encoding, stored)


def _decompressed(stored: Any, suffix: str) -> io.BufferedReader:
    data: Any = io.BufferedReader(stored, _BUFFER)
    if suffix in _ARROW_CODECS:
        import pyarrow

        data = pyarrow.CompressedInputStream(data, _ARROW_CODECS[suffix])
    elif suffix == ".zip":
        archive = zipfile.ZipFile(data)
        names = [n for n in archive.namelist() if n[-1] != "/" and all(map(is_log, n.split("/")))]
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} logs, and not one: unpack it first")
        data = archive.open(names[0])
    elif (
        codec := "gzip"
        if data.peek(2).startswith(b"\x1f\x8b")
        else infer_compression(f"log{suffix}")
    ):
        data = compr[codec](data, mode="rb")
    return io.BufferedReader(data, _BUFFER)


def read_blocks(
    path: str,
    source: SourceConfig,
    columns: Sequence[str] | None,
    wanted: set[str] | None,
    key: str,
    tell: Callable[[int], None] | None = None,
    others: bool = True,
) -> Iterator[Cells | Lines | Reject]:
    """Reads JSON, Parquet or, by default, delimited text.

    `wanted` has the `column_key` of every column that is needed; text can give the `others` too.
    Its header is a line that names the column `key`, unless `columns` stands in for a header.
    `tell` is told now and then how many of the stored bytes have been read.
    """
    with open_log(path, source.encoding) as file:
        blocks: Iterable[Cells | Lines | Reject]
        path = without_secrets(path)
        if file.format == "Parquet":
            blocks = _parquet(path, file.data, wanted)
        elif file.format == "text":
            blocks = read_delimited(
                path, file.text(), source, columns, wanted or set(), key, others
            )
        else:
            blocks = _json(path, file)
        for block in blocks:
            if tell and file.stored.seekable():
                tell(file.stored.tell())
            yield block


def one_by_one(blocks: Iterable[Cells | Lines | Reject]) -> Iterator[Values | Reject]:
    for block in blocks:
        if isinstance(block, Reject):
            yield block
        elif isinstance(block, Cells):
            for cells in zip(*block.columns.values(), strict=True):
                yield dict(zip(block.columns, cells, strict=True))
        else:
            for origin, line in zip(*block, strict=True):
                try:
                    yield decode_line(line)[0]
                except BadRecord as error:
                    yield Reject(str(error), origin, line)


def _parquet(path: str, file: IO[bytes], wanted: set[str] | None) -> Iterator[Cells]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20)
    fields = [f for f in table.schema_arrow if wanted is None or column_key(f.name) in wanted]
    names, nested = [f.name for f in fields], any(f.type.num_fields for f in fields)
    done, size = 0, BLOCK_ROWS if nested else _FLAT_ROWS
    for batch in map(_in_microseconds, table.iter_batches(size, columns=names, use_threads=False)):
        numbers = range(done + 1, (done := done + len(batch)) + 1)
        columns = dict(zip(batch.column_names, map(_cells, batch.columns), strict=True))
        yield Cells([f"{path} row {n}" for n in numbers], columns, partial(_as_json, columns))


def _cells(array: Any) -> Column:
    from pyarrow import types

    array = array.dictionary_decode() if types.is_dictionary(array.type) else array
    if types.is_integer(array.type) or str(array.type) in _PLAIN_TYPES:
        return Coded.of(array)
    return list(array.to_pylist(maps_as_pydicts="lossy"))


def _as_json(columns: dict[str, Column], place: int) -> bytes:
    return msgspec.json.encode({name: own[place] for name, own in columns.items()}, enc_hook=str)


def _in_microseconds(batch: Any) -> Any:
    """Python's datetime cannot hold the nanoseconds that pandas writes."""
    import pyarrow

    fields = [
        field.with_type(pyarrow.timestamp("us", field.type.tz and "+00:00"))
        if pyarrow.types.is_timestamp(field.type)
        else field
        for field in batch.schema
    ]
    return batch.cast(pyarrow.schema(fields), safe=False)


def _json(path: str, file: LogFile) -> Iterator[Lines]:
    unit, lines = "line", iter(file.data)
    if file.format == "JSON":
        items = msgspec.json.decode(file.data.read().decode(file.encoding), type=list[msgspec.Raw])
        unit, lines = "item", map(bytes, items)
    elif not codecs.lookup(file.encoding).name.startswith("utf-8"):
        lines = map(str.encode, file.text())
    block, size = Lines([], []), 0
    for number, line in enumerate(lines, 1):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            if number == 1 and line == b"{":
                raise ClickloopError(
                    f"{path} {unit} 1: write each object on one line, as `jq -c` does"
                )
            block.origins.append(f"{path} {unit} {number}")
            block.lines.append(line)
            if (size := size + len(line)) > _BUFFER:
                yield block
                block, size = Lines([], []), 0
    yield block
