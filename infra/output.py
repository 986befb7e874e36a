"""What commands print. Users' text in it stays text: no markup, and no terminal control codes."""

import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_json(*values: object) -> None:
    print_json_lines(values)


def print_json_lines(values: Iterable[object]) -> None:
    encode, write = msgspec.json.Encoder().encode, sys.stdout.buffer.write
    for value in values:
        write(encode(value) + b"\n")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A heading that starts with ">" has its column set to the right."""
    grid = Table(box=None, pad_edge=False, show_header=any(h.strip(">") for h in headings))
    for heading in headings:
        grid.add_column(
            heading.removeprefix(">"),
            justify="right" if heading.startswith(">") else "left",
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return grid


def show(*parts: Table | str) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    for part in parts:
        with console.capture() as captured:
            console.print(part, soft_wrap=isinstance(part, str))
        print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")
