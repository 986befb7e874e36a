"""Which of a page's ads its row labels as clicked."""

from typing import Any

from clickloop.errors import BadRecord
from stream.files.cells import Ambiguous, parse_flag, parse_id


class Labels:
    def __init__(self, column: str) -> None:
        self._column = column
        self._lists_are_flags: bool | None = None

    def of_ads(self, flags: list[Any], ad_ids: list[Any]) -> list[Any]:
        return [
            ad_id
            for ad_id, flag in zip(ad_ids, flags, strict=True)
            if flag is not None and parse_flag(flag, self._column)
        ]

    def of_page(self, label: Any, ad_ids: list[Any]) -> list[Any]:
        """`label` has the clicked ids, or one of them, or a flag for each ad."""
        if not isinstance(label, list):
            if (ad_id := parse_id(label)) in ad_ids and str(label) not in ("0", "1"):
                return [ad_id]
            if len(ad_ids) == 1:
                return self.of_ads([label], ad_ids)
            if ad_id not in ad_ids and not parse_flag(label, self._column):
                return []
            label = [label]
        if self._are_flags(label, ad_ids):
            return self.of_ads(label, ad_ids)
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
