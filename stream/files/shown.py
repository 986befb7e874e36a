"""The ads that rows show, and which of them the rows label as clicked.

A row holds its ads in one of three layouts: a list of maps, as the events have it; a list of ids,
with other lists in step; or one ad, which `whole_pages.py` puts together with the rest of its page.
"""

from collections.abc import Sequence, Set
from functools import partial
from itertools import accumulate, chain, pairwise, repeat
from typing import Any, Literal

import msgspec

from clickloop.errors import BadRecord
from clickloop.source_config import SourceConfig
from stream.files.cells import NULL, exact_id, parse_number, unpacked
from stream.files.feature_columns import FeatureColumns
from stream.files.labels import Labels
from stream.files.lookup import KEYS
from stream.files.table import Column, Table, each

NUMBERS = ("slot", "bid", "price", "floor", "pctr", "shadow_pctr", "budget", "propensity")

Layout = Literal["maps", "ids", "one"]

_Ad: Any = msgspec.defstruct(
    "_Ad",
    [(key, Any, None) for key in ("ad_id", "features", *NUMBERS, "campaign")],
    omit_defaults=True,
    gc=False,
)


class ShownAds:
    def __init__(self, source: SourceConfig, features: FeatureColumns, wanted: Set[str]) -> None:
        self._source, self._features, self._wanted = source, features, wanted
        self._labels = Labels(source.clicked)

    def layouts(self, rows: Table) -> list[Layout]:
        source = self._source
        cells = rows.cells(source.ads), rows.cells(source.ad_id), rows.have(source.ads)
        return [
            "maps"
            if maps is not None or (ad_id is None and might_list)
            else "ids"
            if isinstance(ad_id, list)
            else "one"
            for maps, ad_id, might_list in zip(*cells, strict=True)
        ]

    def shown(self, layout: Layout, rows: Table) -> tuple[list[list[Any]], list[list[Any]]]:
        """Of rows in one layout: each one's ads, and the ids of those that were clicked."""
        source = self._source
        labels = rows.find(source.clicked)
        if layout == "maps":
            table, sizes = self._of_maps(rows.cells(source.ads), source.ads)
        elif layout == "ids":
            ad_ids = rows.cells(source.ad_id)
            if source.label_separator:
                pairs = [
                    [str(item).rpartition(source.label_separator) for item in own] for own in ad_ids
                ]
                ad_ids = [[pair[0] or None for pair in own] for own in pairs]
                labels = [[pair[2] for pair in own] for own in pairs]
            table, sizes = self._side_by_side(rows, ad_ids)
        else:
            table, sizes = rows, [1] * len(rows)
        ad_ids, spans = self._ids(table), _spans(sizes)
        clicked = self._labels.clicked(labels, table.find(source.clicked), ad_ids, spans)
        return list(map(self._ads(table, ad_ids).__getitem__, spans)), clicked

    def candidates(self, rows: Table) -> list[list[Any] | None]:
        if not (listed := rows.find(self._source.candidates)):
            return [None] * len(rows)
        table, sizes = self._of_maps(listed, self._source.candidates)
        ads = self._ads(table, self._ids(table))
        return [ads[span] or None for span in _spans(sizes)]

    def _of_maps(self, listed: Column, column: str) -> tuple[Table, list[int]]:
        pages: list[Any] = [[] if own is None else own for own in map(unpacked, listed)]
        for own in pages:
            if not isinstance(own, list) or not all(isinstance(ad, dict) for ad in own):
                raise BadRecord(
                    f"{column} is not a list of maps; for a list of ids, set source.ad_id"
                )
        return Table.of_rows(list(chain.from_iterable(pages)), self._wanted), list(map(len, pages))

    def _side_by_side(self, rows: Table, ad_ids: Column) -> tuple[Table, list[int]]:
        """A row for each ad, from rows of lists that run in step with the ids."""
        source, sizes = self._source, list(map(len, ad_ids))
        columns: dict[str, Column] = {}
        paths = [getattr(source, name) for name in ("ad_id", "campaign", *NUMBERS)]
        for path in paths + self._features.columns:
            if not (cells := ad_ids if path == source.ad_id else rows.find(path)):
                continue
            columns[KEYS[path]] = column = []
            for cell, size in zip(cells, sizes, strict=True):
                if isinstance(cell, list) and len(cell) != size:
                    raise BadRecord(f"{path} has {len(cell)} values for {size} ads")
                column += cell if isinstance(cell, list) else [cell] * size
        return Table(sum(sizes), columns), sizes

    def _ids(self, rows: Table) -> list[Any]:
        if None in (ad_ids := each(exact_id, rows.cells(self._source.ad_id))):
            raise BadRecord(f"an ad has no {self._source.ad_id}")
        return ad_ids

    def _ads(self, rows: Table, ad_ids: list[Any]) -> list[Any]:
        """As events have them."""
        source, features = self._source, self._features(rows, rows.find("features"))
        others = [
            each(partial(self._parse, name), cells)
            if (cells := rows.find(getattr(source, name)))
            else repeat(None)
            for name in (*NUMBERS, "campaign")
        ]
        return list(map(_Ad, ad_ids, features, *others))

    def _parse(self, name: str, cell: Any) -> Any:
        if cell is None:
            return None
        source = self._source
        value = exact_id(cell) if name == "campaign" else parse_number(cell, name, source.decimal)
        if value is None:
            return NULL
        return int(value) - source.first_slot if name == "slot" and value.is_integer() else value


def _spans(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
