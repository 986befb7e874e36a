"""Many requests, as a model reads them in a replay."""

from dataclasses import dataclass

from serving.auction import Bids, Ints


@dataclass
class Requests:
    """Packed ids: `ads` and `derived` for each candidate, and the rest for each request."""

    bids: Bids
    ads: list[bytes]
    contexts: list[bytes]
    clicked: list[bytes]
    unclicked: list[bytes]
    derived: Ints | None = None  # [candidates, derived fields]
