"""The part of the logs that is wanted: a span of time, and a share of the users."""

from typing import NamedTuple

from xxhash import xxh3_64_intdigest


class Cut(NamedTuple):
    since: int = 0
    until: int = 2**62
    share: float = 1.0

    def keeps(self, time: int, user_id: str, request_id: str) -> bool:
        """A user is in or out as a whole, and a smaller sample is part of any larger one."""
        drawn = xxh3_64_intdigest((user_id or request_id).encode(), seed=0x5A3B1E)
        return self.since <= time < self.until and drawn < self.share * 2**64


EVERYTHING = Cut()
