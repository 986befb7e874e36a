"""One column of a sample, and what its values look like."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stream.files.cells import ABSENT, FLAGS, parse_id, unpacked
from stream.files.lookup import column_key
from stream.guess import names

_PREFIX = re.compile(r"([A-Za-z]{1,10})[-_:]?\d\w*")
_SHORT_FOR = {"u": "user", "a": "ad", "r": "request"}


@dataclass(eq=False)
class Column:
    name: str  # as a setting would name it
    values: list[Any]  # None where there is none
    per_ad: bool = False  # whether it has a value for each ad of each row, and not one for each row

    @cached_property
    def words(self) -> str:
        return names.words(self.name)

    @cached_property
    def texts(self) -> list[str | None]:
        found = (None if value is None else str(parse_id(value)) for value in self.values)
        return [None if text in ABSENT else text for text in found]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(text for text in self.texts if text is not None)

    @cached_property
    def some(self) -> list[Any]:
        """A few hundred distinct values, from all over the sample."""
        found = list(dict(zip(self.texts, self.values, strict=True)).items())
        return [value for text, value in found[:: len(found) // 300 + 1] if text is not None]

    @property
    def example(self) -> str:
        text = next((text for text in self.texts if text not in (None, "[]")), None) or ""
        return text if len(text) <= 30 else f"{text[:27]}..."

    @property
    def filled(self) -> float:
        return self.counts.total() / max(1, len(self.values))

    @property
    def distinct(self) -> float:
        """1 if no value is there twice."""
        return len(self.counts) / max(1, self.counts.total())

    def share(self, fits: Callable[[str], object]) -> float:
        """Of the cells that have a value."""
        return sum(n for text, n in self.counts.items() if fits(text)) / max(1, self.counts.total())

    @cached_property
    def is_list(self) -> bool:
        return any(isinstance(value, list) for value in self.some)

    @cached_property
    def holds_maps(self) -> bool:
        return any(isinstance(v, list) and v and isinstance(v[0], dict) for v in self.some)

    @cached_property
    def could_be_id(self) -> bool:
        plain = all(isinstance(parse_id(value), str) for value in self.some)
        fractions = self.share(re.compile(r"-?\d*\.\d+(e-\d+)?").fullmatch)
        return bool(self.counts) and plain and (fractions < 0.5 or names.is_id(self.name))

    @cached_property
    def is_flag(self) -> bool:
        return self.share(lambda text: column_key(text) in FLAGS or text in FLAGS) >= 0.98

    def rank(self, role: str) -> int | None:
        """By its name or, failing that, by what its values start with, as "user_17" does."""
        if (named := names.rank(self.name, role)) is not None or not role.endswith("_id"):
            return named
        prefixes = {(m := _PREFIX.fullmatch(str(value))) and m[1].lower() for value in self.some}
        if len(prefixes) != 1 or not (prefix := prefixes.pop()):
            return None
        found = names.rank(f"{_SHORT_FOR.get(prefix, prefix)}_id", role)
        return None if found is None else 300 + found

    def surely(self, role: str) -> bool:
        """Whether it has one of the few most usual names for the role."""
        return self.rank(role) in range(8)

    def depends_on(self, keys: Sequence[str | None]) -> float | None:
        """How often it is the same as it was for that key before. None if no key comes twice."""
        seen: dict[str, str | None] = {}
        same = again = 0
        for key, text in zip(keys, self.texts, strict=False):
            if key in seen:
                same, again = same + (seen[key] == text), again + 1
            elif key is not None:
                seen[key] = text
        return same / again if again else None


def columns_of(rows: Sequence[dict[str, Any]], per_ad: bool = False) -> list[Column]:
    """Nested maps become columns with dotted names."""
    columns: dict[str, Column] = {}
    keys: dict[str, str] = {}
    for number, row in enumerate(rows):
        for name, value in _leaves(row, ""):
            key = keys.get(name) or keys.setdefault(name, column_key(name))
            if key not in columns:
                if len(columns) >= 1000:  # a map whose keys are data
                    continue
                columns[key] = Column(name, [None] * len(rows), per_ad)
            columns[key].values[number] = value
    return [column for key, column in columns.items() if key]


def _leaves(row: dict[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, cell in row.items():
        if isinstance(value := unpacked(cell), dict) and prefix.count(".") < 8:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", cell if value == [] else value


def ranked(columns: Iterable[Column], role: str) -> list[Column]:
    """Those that are named for a role, the likeliest first."""
    found = [(rank, column) for column in columns if (rank := column.rank(role)) is not None]
    return [column for _, column in sorted(found, key=lambda p: (p[0], p[1].name.count(".")))]
