"""What the readers of log files give: some rows at a time, each with its place in the file."""

import contextlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from clickloop.errors import BadRecord
from stream.files.lookup import Values
from stream.files.table import Column

BLOCK_ROWS = 512

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class Cells(NamedTuple):
    origins: list[str]
    columns: dict[str, Column]  # by their names in the file
    data: Callable[[int], bytes]  # a row, as near as can be to how it stood in the file


class Lines(NamedTuple):
    """Of JSON, not yet decoded."""

    origins: list[str]
    lines: list[bytes]


def decode_line(line: bytes) -> tuple[Values, bytes]:
    """Its values, and the line as strict JSON."""
    try:
        return _decode(line), line
    except RecursionError:
        raise BadRecord("it is nested too deeply") from None
    except ValueError as error:
        if values := _nearly_json(line):
            return values, msgspec.json.encode(values)
        raise BadRecord(f"it is not one JSON object: {error}") from None


def _nearly_json(line: bytes) -> Values | None:
    """Python writes NaN for a missing number, and a line cut from an array ends in a comma."""
    with contextlib.suppress(ValueError, RecursionError):
        values = json.loads(line.removesuffix(b",").decode(), parse_constant=lambda _: None)
        return _decode(msgspec.json.encode(values))
    return None
