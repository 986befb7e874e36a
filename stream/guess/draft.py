"""What `init` has made of some logs, and the commented TOML that says so."""

import json
import re
import textwrap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clickloop.errors import without_secrets

_TABLES = {
    "source": 'Your column, or dotted path, for each part of an event. "" means there is none.',
    "source.clicks": "Where the click files differ.",
    "source.context": "The columns of features that go by another name.",
    "source.ad": "The columns of features that go by another name.",
    "features.context": "Of the request. Each is a category, a number, a set or a text.",
    "features.ad": "Of the ad. The user, the ad's id and its slot are always features.",
    "join": "",
}
_WIDTH = 100


class Use(NamedTuple):
    column: str
    taken_as: str
    example: str


class Doubt(NamedTuple):
    key: str  # the setting that decides it
    text: str

    def __str__(self) -> str:
        return f"{self.key}: {self.text}"


@dataclass
class Draft:
    files: list[str]
    summary: list[str] = field(default_factory=list)
    settings: dict[str, dict[str, tuple[Any, str]]] = field(default_factory=dict)
    uses: list[Use] = field(default_factory=list)
    left_out: list[Use] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    def set(self, key: str, value: Any, comment: str = "") -> None:
        """A value of None leaves the key commented out."""
        table, _, name = key.rpartition(".")
        self.settings.setdefault(table, {})[name] = value, comment

    def get(self, key: str, default: Any = None) -> Any:
        table, _, name = key.rpartition(".")
        value = self.settings.get(table, {}).get(name, (None,))[0]
        return default if value is None else value

    def doubt(self, key: str, text: str) -> None:
        self.doubts.append(Doubt(key, text))

    def toml(self) -> str:
        more = f" and {len(self.files) - 1:,} more" * (len(self.files) > 1)
        about = f"Written by `clickloop init` for {self.files[0]}{more}: {', '.join(self.summary)}."
        blocks = [_comment(about), *(_comment(f"CHECK {doubt}") for doubt in self.doubts)]
        for table, meaning in _TABLES.items():
            if settings := self.settings.get(table):
                lines = [_setting(name, *setting) for name, setting in settings.items()]
                blocks.append("\n".join(filter(None, [f"[{table}]", _comment(meaning), *lines])))
        if self.left_out:
            lines = [_comment(f"  {use.column}: {use.taken_as}") for use in self.left_out]
            blocks.append("\n".join(["# Left out. To use one, list it as a feature.", *lines]))
        return "\n\n".join(blocks) + "\n"


def _escaped(text: str) -> str:
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def _comment(text: str) -> str:
    return textwrap.fill(
        _escaped(without_secrets(text)), _WIDTH, initial_indent="# ", subsequent_indent="# "
    )


def _literal(value: Any) -> str:
    if not isinstance(value, list):
        return _escaped(json.dumps(value, ensure_ascii=False))
    lines = [""]
    for item in map(_literal, value):
        if lines[-1] and len(lines[-1] + item) > _WIDTH - 10:
            lines.append("")
        lines[-1] += f" {item},"
    if len(lines) == 1:
        return f"[{lines[0].strip(' ,')}]"
    return "[\n" + "".join(f"   {line}\n" for line in lines) + "]"


def _setting(name: str, value: Any, comment: str) -> str:
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _literal(name)
    line = f'# {key} = ""' if value is None else f"{key} = {_literal(value)}"
    return f"{line:<38}  # {_escaped(comment)}" if comment else line
