"""Picks the features of contexts, or of ads, out of a table."""

import contextlib
from collections.abc import Callable, Mapping, Sequence, Set
from itertools import repeat
from typing import Any

import msgspec

from clickloop.config import FeatureKind
from clickloop.errors import ClickloopError
from clickloop.source_config import SourceConfig
from stream.files.cells import NULL, parse_list, parse_number, unpacked
from stream.files.hashed import ColumnHasher
from stream.files.table import Column, Table, each

_FEW = 8  # fields


class FeatureColumns:
    def __init__(
        self,
        kinds: Mapping[str, FeatureKind],
        paths: Mapping[str, str],
        source: SourceConfig,
        also_keys: Set[str],
        hashed: Sequence[str],
    ) -> None:
        """`also_keys` are the names that an event has for keys of its own, such as `price`.

        If the features may be `hashed`, that is their side of the field list.
        """
        self._paths = {name: paths.get(name, name) for name in kinds}
        self.columns = list(self._paths.values())
        self._also_keys = also_keys & set(kinds)
        self._parsers = {
            name: _parser(name, kind, source)
            for name, kind in kinds.items()
            if kind in ("number", "set")
        }
        # The join hashes an ad once, however many rows show it: better for a few fields, or a text.
        gainful = len(hashed) > _FEW and "text" not in kinds.values()
        self._hash = ColumnHasher(hashed, self._parsers) if gainful else None
        self._struct: Any = None  # which is encoded as a map is, and made far sooner
        with contextlib.suppress(ValueError):  # for a name that JSON must escape
            fields = {f"f{place}": name for place, name in enumerate(kinds)}
            own = [(field, Any, None) for field in fields]
            self._struct = msgspec.defstruct(
                "Map", own, rename=fields, omit_defaults=True, gc=False
            )

    def __call__(self, rows: Table, given: Column | None) -> list[Any]:
        """Each row's own columns, over the map that it has `given`; or None, if it has no value."""
        maps = [own if isinstance(own, dict) else None for own in map(unpacked, given or ())]
        found = {name: own for name, path in self._paths.items() if (own := rows.find(path))}
        for name in self._also_keys & found.keys() if maps else ():
            # An ad's own `price` is what it paid, and not that feature.
            pairs = zip(found[name], maps, strict=True)
            found[name] = [cell if own is None else None for cell, own in pairs]
        if self._hash and not maps:
            with contextlib.suppress(ClickloopError, TypeError):  # or the values will do
                return self._hash(found, len(rows))
        for name, parse in self._parsers.items():
            if name in found:
                found[name] = each(parse, found[name])
        if not found:
            return [own or None for own in maps or [None] * len(rows)]
        if self._struct and not maps:
            columns, nothing = (found.get(n) or repeat(None) for n in self._paths), self._struct()
            return [None if own == nothing else own for own in map(self._struct, *columns)]
        return [
            (own or {}) | {n: c for n, c in zip(found, cells, strict=True) if c is not None} or None
            for own, *cells in zip(maps or repeat(None), *found.values(), strict=False)
        ]


def _parser(name: str, kind: FeatureKind, source: SourceConfig) -> Callable[[Any], Any]:
    def number(cell: Any) -> float | None:
        if cell is None:
            return None
        parsed = parse_number(cell, name, decimal)
        return NULL if parsed is None else parsed

    decimal = source.decimal
    return number if kind == "number" else lambda cell: parse_list(cell, source.list_separator)
