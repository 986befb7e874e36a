"""Names for the columns of a file with no header. Published logs are known by their rows."""

import re
from collections.abc import Sequence

_CRITEO = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
_IPINYOU = """bid_id timestamp log_type user_id user_agent ip region city exchange domain url
    anonymous_url slot_id slot_width slot_height slot_visibility slot_format slot_floor creative_id
    bid_cpm paid_cpm landing_page advertiser_id user_tags"""
_LAYOUTS = (
    ("Criteo's", _CRITEO, r"[01](\t[-+\d.e]*){13}(\t[0-9a-f]*){26}"),
    ("iPinYou's", _IPINYOU.split(), r"\w+\t\d{17}\t[123](\t[^\t]*){21}"),
    (
        "MIND's",
        ["impression_id", "user_id", "time", "history", "impressions"],
        r"\d+\tU\d+\t[^\t]+\t[N\d ]*\t(N\d+-[01] ?)+",
    ),
)


def published_layout(rows: Sequence[Sequence[str]]) -> tuple[str, list[str]] | None:
    """Whose layout it is, and the names of its columns."""
    for owner, columns, pattern in _LAYOUTS:
        if sum(bool(re.fullmatch(pattern, "\t".join(row))) for row in rows) > 0.9 * len(rows):
            return owner, columns
    return None
