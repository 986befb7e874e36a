"""What a live market truly paid, beside what other models would have earned on its requests."""

from pathlib import Path
from typing import Literal

import msgspec

from clickloop.records import unreadable


class Round(msgspec.Struct):
    """The expected revenue of some requests, by the market's own click rates."""

    requests: int  # made in all, by its end
    model: str | None  # that ranked most of them
    rpm: dict[str, float]  # "served" and "perfect"; once tastes have shifted, also "frozen"


class Scoreboard(msgspec.Struct):
    format: Literal[1]
    rounds: list[Round] = []
    shifted: int | None = None  # the request at which tastes changed
    frozen: str | None = None  # the champion of that moment
    spoiled: int | None = None  # the version that the demo spoils on purpose

    @classmethod
    def read(cls, home: Path) -> "Scoreboard | None":
        path = home / "market.json"
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else None
        except msgspec.DecodeError as error:
            raise unreadable(str(path), error) from None

    def write(self, home: Path) -> None:
        home.mkdir(parents=True, exist_ok=True)
        (draft := home / "market.draft").write_bytes(msgspec.json.encode(self))
        draft.replace(home / "market.json")

    def phases(self) -> tuple[list[Round], list[Round]]:
        """Before and after the shift."""
        count = sum(self.shifted is None or own.requests <= self.shifted for own in self.rounds)
        return self.rounds[:count], self.rounds[count:]

    def stages(self) -> dict[str, dict[str, float]]:
        """Mean RPMs at the start, on each side of the shift, and at the end."""
        (before, after), few = self.phases(), max(1, len(self.rounds) // 15)
        spans = {
            "at the start": before[:few],
            "before tastes shift" if after else "at the end": before[-few:],
            "just after": after[:few],
        } | ({"at the end": after[-few:]} if after else {})
        return {
            stage: {k: sum(own.rpm[k] for own in span) / len(span) for k in span[0].rpm}
            for stage, span in spans.items()
            if span
        }
