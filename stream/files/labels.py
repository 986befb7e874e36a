"""Which of a page's ads its row labels as clicked."""

from itertools import compress
from typing import Any

from clickloop.errors import BadRecord
from stream.files.cells import Ambiguous, parse_flag, parse_id
from stream.files.table import Column, each


class Labels:
    def __init__(self, column: str) -> None:
        self._column = column
        self._lists_are_flags: bool | None = None

    def clicked(
        self, labels: Column | None, flags: Column | None, ad_ids: list[Any], spans: list[slice]
    ) -> list[list[Any]]:
        """Each page has one of `labels`, and a span of the ads, which have `flags` of their own."""
        if flags is labels and flags and list not in set(map(type, flags)):  # a row for each ad
            pairs = zip(ad_ids, each(self._flag, flags), strict=True)
            return [[ad_id] if flag else [] for ad_id, flag in pairs]
        flags = flags or [None] * len(ad_ids)
        return [
            self.of_page(label, ad_ids[span])
            if isinstance(label, list) or (label is not None and _none(flags[span]))
            else self._of_ads(flags[span], ad_ids[span])
            for label, span in zip(labels or [None] * len(spans), spans, strict=True)
        ]

    def _flag(self, flag: Any) -> bool:
        return flag is not None and parse_flag(flag, self._column)

    def _of_ads(self, flags: Column, ad_ids: list[Any]) -> list[Any]:
        return list(compress(ad_ids, map(self._flag, flags)))

    def of_page(self, label: Any, ad_ids: list[Any]) -> list[Any]:
        """`label` has the clicked ids, or one of them, or a flag for each ad."""
        if not isinstance(label, list):
            if (ad_id := parse_id(label)) in ad_ids and str(label) not in ("0", "1"):
                return [ad_id]
            if len(ad_ids) == 1:
                return self._of_ads([label], ad_ids)
            if ad_id not in ad_ids and not parse_flag(label, self._column):
                return []
            label = [label]
        if self._are_flags(label, ad_ids):
            return self._of_ads(label, ad_ids)
        clicked = [parse_id(item) for item in label if item is not None]
        for ad_id in clicked:
            if ad_id not in ad_ids:
                raise BadRecord(f"{self._column} names {ad_id!r:.60}, which is not on the page")
        return clicked

    def _are_flags(self, label: list[Any], ad_ids: list[Any]) -> bool:
        items = [str(parse_id(item)).lower() for item in label]
        flags = len(items) == len(ad_ids) and set(items) <= {"0", "1", "false", "true"}
        ids = len(set(items)) == len(items) and set(items) <= set(map(str, ad_ids))
        if not (flags and ids):
            self._lists_are_flags = flags
        elif items and self._lists_are_flags is None:
            raise Ambiguous(
                f"{self._column} {label} could list ids or hold a flag for each ad: "
                "write flags as true and false"
            )
        return flags and bool(self._lists_are_flags)


def _none(flags: Column) -> bool:
    return flags.count(None) == len(flags)
