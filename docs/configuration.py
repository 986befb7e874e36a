"""Writes the settings in configuration.md from the code's defaults and comments: `make docs`."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clickloop.config import Config
from clickloop.duration import UNITS, Duration

PAGE = Path(__file__).with_suffix(".md")

_UNLISTED = ("backbone", "models")  # which the page's own words explain


def _written(kind: Any, value: Any) -> str:
    if kind is Duration:
        unit = next(unit for unit in reversed(UNITS) if value % UNITS[unit] == 0)
        return f'"{value // UNITS[unit]}{unit}"'
    return json.dumps(value, default=str)


def _lines(section: Any, name: str = "") -> Iterator[str]:
    notes = dict(re.findall(r"^    (\w+): .*  # (.*)$", inspect.getsource(type(section)), re.M))
    fields = [(field, getattr(section, field.name)) for field in dataclasses.fields(section)]
    for field, value in fields:
        listed = field.name not in _UNLISTED or name == "train."
        if listed and not dataclasses.is_dataclass(value):
            own = (
                f"# {field.name} ="
                if value is None
                else f"{field.name} = {_written(field.type, value)}"
            )
            yield f"{own:29} # {notes[field.name]}" if field.name in notes else own
    for field, value in fields:
        if dataclasses.is_dataclass(value):
            title = f"[{name}{field.name}]"
            yield f"\n{title:29} # {notes[field.name]}" if field.name in notes else f"\n{title}"
            yield from _lines(value, f"{name}{field.name}.")


def page() -> str:
    block = "```toml\n" + "\n".join(_lines(Config())) + "\n```"
    return re.sub(r"```toml\n.*?\n```", lambda _: block, PAGE.read_text(), count=1, flags=re.S)


if __name__ == "__main__":
    PAGE.write_text(page())
