"""How a text file was saved: its encoding, its delimiter, and which line is its header, if any."""

import codecs
import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import charset_normalizer

from clickloop.errors import ClickloopError
from stream.files.delimited import DELIMITERS, TITLE_LINES, column_names, split_lines
from stream.files.rows import open_log
from stream.guess import names

_BYTES = 2**22  # looked at for the encoding
_VALUE = re.compile(r"[-+$€£]?\d[\d.,:/ TZ+-]*(e[-+]?\d+)?|true|false|[\[{].*", re.I)
_MAIN_ROLES = ("request_id", "user_id", "ad_id", "clicked")


class Dialect(NamedTuple):
    delimiter: str
    width: int
    header: list[str] | None


def guess_encoding(path: str) -> str | None:
    """None for a file that needs no setting."""
    with open_log(path, "utf-8") as file:
        if file.format == "Parquet" or file.encoding != "utf-8":
            return None
        data = file.data.read(_BYTES)
    try:
        if data.count(0) < len(data) // 4 + 1:
            codecs.getincrementaldecoder("utf-8")().decode(data)
            return None
        return "utf-16-le" if data[0] else "utf-16-be"
    except UnicodeError:
        telling = b"\n".join([line for line in data.splitlines() if not line.isascii()][:200])
    # Western text has its accents among plain letters. Short ones fit many a code page.
    runs = re.findall(rb"[\x80-\xff]+", telling)
    if sum(map(len, runs)) < 1.5 * len(runs) and not re.search(rb"[\x81\x8d\x8f\x90\x9d]", telling):
        return "cp1252"
    best = charset_normalizer.from_bytes(telling).best()
    return best.encoding if best else "latin-1"


def guess_dialect(path: str, encoding: str) -> Dialect | None:
    """None for a file that is not delimited text."""
    with open_log(path, encoding) as file:
        if file.format != "text":
            return None
        lines = [line for line in itertools.islice(file.text(), 4 * TITLE_LINES) if line.strip()]
        if not lines:
            return None
        for delimiters in (DELIMITERS, " "):
            if found := [fit for each in delimiters if (fit := _fit(lines, each))]:
                most = max(count for count, _ in found)
                close = [dialect for count, dialect in found if count >= 0.7 * most]
                return max(close, key=lambda d: (_named(d.header or []), d.width))
    raise ClickloopError(
        f"{path} has no columns: its first line is {lines[0].strip()!r:.80}. "
        "Give CSV, TSV, JSON lines or Parquet"
    )


def _fit(lines: list[str], delimiter: str) -> tuple[int, Dialect] | None:
    """With how many lines have the usual number of cells."""
    records = [[cell.strip() for cell in _cells(line, delimiter)] for line in lines]
    records = [record for record in records if any(record)]
    widths = Counter(len(record) for record in records if len(record) > 1)
    if not widths:
        return None
    width, count = max(widths.items(), key=lambda item: (item[1], item[0]))
    return count, Dialect(delimiter, width, _header(records, width))


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return list(next(split_lines([line], delimiter, quoted=True, strict=True)))
    except csv.Error:
        return line.split(delimiter)


def _named(cells: Sequence[str]) -> int:
    return sum(any(names.rank(cell, role) is not None for cell in cells) for role in _MAIN_ROLES)


def _header(records: list[list[str]], width: int) -> list[str] | None:
    """Titles, group names and units may stand around it."""
    found, rows = [], 0
    for number, record in enumerate(records[:TITLE_LINES]):
        cells = [cell for cell in record if cell]
        if len(cells) < max(2, width / 2) or rows >= 3:
            continue
        below = [other for other in records[number + 1 :] if other != record]
        again = sum(
            any(other[place : place + 1] == [cell] for other in below)
            for place, cell in enumerate(record)
            if cell
        )
        values = sum(bool(_VALUE.fullmatch(cell)) for cell in cells)
        named, numbered = _named(cells), cells == list(map(str, range(len(cells))))
        if numbered or not values + again or (named >= 2 and values + again < len(cells) / 3):
            found.append((named, len(set(cells)), -number, record))
        else:
            rows += len(record) == width
    return column_names(max(found)[-1]) if found else None
