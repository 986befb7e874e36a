"""The first rows of some of the files, read as the commands will read them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from clickloop.errors import require
from clickloop.records import Reject
from clickloop.source_config import SourceConfig
from stream.files.delimited import DELIMITERS, StrayQuote
from stream.files.lookup import column_key
from stream.files.rows import one_by_one, open_log, read_blocks
from stream.guess.dialect import guess_dialect, guess_encoding
from stream.guess.draft import Draft
from stream.guess.layouts import published_layout

_ROWS, _FILES = 20_000, 8
_CELLS = 400_000  # in all: wide rows, and rows with long lists, make a shorter sample
_DEFAULTS = SourceConfig()


class Sample:
    def __init__(self, paths: Sequence[str], like: "Sample | None" = None) -> None:
        """Files with no header take the names of `like`, if they have as many columns."""
        self._paths = paths
        chosen = paths[:: -(-len(paths) // _FILES)]
        encoding = next(filter(None, map(guess_encoding, chosen)), _DEFAULTS.encoding)
        self.dialect = next(filter(None, (guess_dialect(path, encoding) for path in chosen)), None)
        self.source = SourceConfig(encoding=encoding)
        self.layout: str | None = None
        self._fault = ""  # the first
        if self.dialect:
            self.source = replace(self.source, delimiter=self._delimiter())
            if not self.dialect.header:
                self._name_columns(self.dialect.width, like.names if like else ())
        try:
            self.rows, self.whole = self._first_rows(chosen)
        except StrayQuote:
            if not self.dialect or self.dialect.delimiter == ",":
                raise
            self.source = replace(self.source, quoted=False)
            self.rows, self.whole = self._first_rows(chosen)
        require(bool(self.rows), self._fault or f"no row is in {paths[0]}")

    @property
    def names(self) -> Sequence[str]:
        return self.source.columns or (self.dialect and self.dialect.header) or ()

    def _delimiter(self) -> str | None:
        """Left unset where each file's header will tell it."""
        assert self.dialect
        delimiter = self.dialect.delimiter
        return None if self.dialect.header and delimiter in DELIMITERS else delimiter

    def _name_columns(self, width: int, known: Sequence[str]) -> None:
        numbered = tuple(f"column_{place + 1}" for place in range(width))
        self.source = replace(self.source, columns=numbered)
        first = itertools.islice(self.read(self._paths[:1]), 50)
        rows = [[cell or "" for cell in row.values()] for row in first]
        quoted = [cell.endswith('"') for row in rows for cell in row if cell.startswith('"')]
        if quoted and all(quoted):
            self.source = replace(self.source, quoted=True)
        if found := published_layout(rows):
            self.layout, known = found
        if len(known) == width:
            self.source = replace(self.source, columns=tuple(known))

    def read(self, paths: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        source, names = self.source, self.names
        wanted = set(map(column_key, names)) or None
        for path in paths or self._paths:
            blocks = read_blocks(path, source, source.columns, wanted, names[-1] if names else "")
            for row in one_by_one(blocks):
                if isinstance(row, Reject):
                    self._fault = self._fault or f"no row can be read; {row.origin}: {row.reason}"
                elif row:
                    yield row

    def _first_rows(self, chosen: Sequence[str]) -> tuple[list[dict[str, Any]], bool]:
        rows: list[dict[str, Any]] = []
        whole = len(chosen) == len(self._paths)
        for path in chosen:
            cells = 0
            for number, row in enumerate(self.read([path])):
                if number >= _ROWS / len(chosen) or cells >= _CELLS / len(chosen):
                    whole = False
                    break
                rows.append(row)
                cells += _size(row)
        return rows, whole

    def describe(self, draft: Draft) -> None:
        with open_log(self._paths[0], self.source.encoding) as file:
            kind: str = file.format
        if self.dialect:
            kind = f"text split at {self.dialect.delimiter!r}"
            kind += " with a header" if self.dialect.header else " with no header"
        draft.summary += [kind] + [f"in {self.layout} layout"] * bool(self.layout)
        for key, comment in (
            ("delimiter", ""),
            ("quoted", "whether a cell may stand in quotation marks"),
            ("encoding", ""),
            ("columns", "there is no header"),
        ):
            if (value := getattr(self.source, key)) != getattr(_DEFAULTS, key):
                draft.set(f"source.{key}", list(value) if key == "columns" else value, comment)
        self._doubt_encoding(draft)
        if self.source.columns and not self.layout:
            draft.doubt("source.columns", "there is no header, so all is guessed from the values")

    def describe_beside(self, pages: "Sample", draft: Draft) -> None:
        """For click files."""
        if self.names and (self.source.columns or pages.source.columns):
            if self.source.columns != pages.source.columns:
                draft.set("source.clicks.columns", list(self.names))
            if self.dialect and self.dialect.delimiter != pages.source.delimiter:
                draft.settings.get("source", {}).pop("delimiter", None)
        if pages.source.encoding == _DEFAULTS.encoding != self.source.encoding:
            draft.set("source.encoding", self.source.encoding)
            self._doubt_encoding(draft)

    def _doubt_encoding(self, draft: Draft) -> None:
        if (encoding := self.source.encoding) != _DEFAULTS.encoding:
            draft.doubt("source.encoding", f"the text is not UTF-8, and {encoding} is a guess")


def _size(value: Any) -> int:
    """In cells. The decoder lets through more levels than Python could recurse into."""
    cells = [value]
    for cell in cells:
        if isinstance(cell, dict | list):
            cells += cell.values() if isinstance(cell, dict) else cell
    return len(cells) + sum(len(cell) // 64 for cell in cells if isinstance(cell, str))
