"""A log file's rows, each with its place in the file. Nothing here guesses a value's type."""

import codecs
import contextlib
import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import IO, Any, Literal, NamedTuple

import fsspec
import msgspec
from fsspec.compression import compr
from fsspec.utils import infer_compression

from clickloop.errors import ClickloopError, require, without_secrets
from clickloop.source_config import SourceConfig
from stream.files.delimited import read_delimited
from stream.files.lookup import column_key as column_key
from stream.files.paths import is_log, reading

_BUFFER = 2**16
_ARROW_CODECS = {".zst": "zstd", ".lz4": "lz4"}


class Row(NamedTuple):
    origin: str
    values: dict[str, Any]
    data: bytes | None = None  # as it stood in the file, where that can be had
    fault: str | None = None  # why it has no values
    is_json: bool = False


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


def read_rows(
    path: str,
    source: SourceConfig,
    columns: Sequence[str] | None,
    wanted: set[str] | None,
    key: str,
    tell: Callable[[int], None] | None = None,
) -> Iterator[Row]:
    """Reads JSON, Parquet or, by default, delimited text.

    `wanted` has the `column_key` of every column that is needed. A text file's header is a line
    that names the column `key`, unless `columns` stands in for a header. `tell` is told now and
    then how many of the stored bytes have been read.
    """
    with open_log(path, source.encoding) as file:
        rows: Iterable[Row]
        path = without_secrets(path)
        if file.format == "Parquet":
            rows = _parquet(path, file.data, wanted)
        elif file.format == "text":
            found = read_delimited(path, file.text(), source, columns, wanted or set(), key)
            rows = (Row(*row) for row in found)
        else:
            rows = _json(path, file)
        for number, row in enumerate(rows):
            if tell and not number % 1024 and file.stored.seekable():
                tell(file.stored.tell())
            yield row


def _parquet(path: str, file: IO[bytes], wanted: set[str] | None) -> Iterator[Row]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20)
    names = [n for n in table.schema_arrow.names if wanted is None or column_key(n) in wanted]
    batches = table.iter_batches(4096, columns=names, use_threads=False)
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
        field.with_type(pyarrow.timestamp("us", field.type.tz and "+00:00"))
        if pyarrow.types.is_timestamp(field.type)
        else field
        for field in batch.schema
    ]
    return batch.cast(pyarrow.schema(fields), safe=False)


def _json(path: str, file: LogFile) -> Iterator[Row]:
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    unit, lines = "line", iter(file.data)
    if file.format == "JSON":
        items = msgspec.json.decode(file.data.read().decode(file.encoding), type=list[msgspec.Raw])
        unit, lines = "item", map(bytes, items)
    elif not codecs.lookup(file.encoding).name.startswith("utf-8"):
        lines = map(str.encode, file.text())
    for number, line in enumerate(lines, 1):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            origin = f"{path} {unit} {number}"
            if number == 1 and line == b"{":
                raise ClickloopError(f"{origin}: write each object on one line, as `jq -c` does")
            try:
                yield Row(origin, decode(line), line, None, True)
            except ValueError as error:
                if values := _nearly_json(line):
                    yield Row(origin, values, msgspec.json.encode(values), None, True)
                else:
                    yield Row(origin, {}, line, f"it is not one JSON object: {error}")
            except RecursionError:
                yield Row(origin, {}, line, "it is nested too deeply")


def _nearly_json(line: bytes) -> dict[str, Any] | None:
    """Python writes NaN for a missing number, and a line cut from an array ends in a comma."""
    with contextlib.suppress(ValueError, RecursionError):
        values = json.loads(line.removesuffix(b",").decode(), parse_constant=lambda _: None)
        return msgspec.json.decode(msgspec.json.encode(values), type=dict[str, Any])
    return None
