"""Keeps track of which column has been taken for which part of the events."""

import re
from collections.abc import Sequence
from dataclasses import fields

from clickloop.source_config import SourceConfig
from stream.files.lookup import column_key
from stream.guess.column import Column
from stream.guess.draft import Draft, Use
from stream.guess.sample import Sample
from stream.guess.shape import Shape

_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")
_MEANINGS = {
    "request_id": "the request: rows that share one make a page",
    "user_id": "the user",
    "time": "the time",
    "time_of_day": "the time of day",
    "ads": "the list of shown ads",
    "candidates": "the list of ads that lost",
    "ad_id": "the ad",
    "clicked": "the label",
    "event": "whether the row is an impression or a click",
    "slot": "the ad's place on the page",
    "bid": "the bid, per click",
    "price": "the price paid, per click",
    "floor": "the least price, per click",
    "pctr": "the score that the auction used",
    "shadow_pctr": "an outside model's score",
    "campaign": "the campaign",
    "budget": "the campaign's daily budget",
    "propensity": "the chance that the ad had of being shown there",
}


class Roles:
    def __init__(self, sample: Sample, shape: Shape, draft: Draft) -> None:
        self.sample, self.shape, self.draft = sample, shape, draft
        self.taken: dict[str, Column] = {}
        self.times: list[int | None] | None = None  # of the sample's rows
        self.maybe_user: Column | None = None  # too doubtful to be taken

    def free(self, per_ad: bool | None = None) -> list[Column]:
        """Columns with no role yet: all, or those that an ad has, or those that a page has."""
        free = [column for column in self.shape.columns if column not in self.taken.values()]
        return [c for c in free if per_ad is None or c.per_ad == (per_ad and self.shape.listed)]

    def take(self, role: str, column: Column, rivals: Sequence[Column] = ()) -> None:
        self.taken[role] = column
        self.draft.set(f"source.{role}", column.name, _MEANINGS[role])
        self.draft.uses.append(Use(column.name, f"{role} ({_MEANINGS[role]})", column.example))
        if role.endswith("_id") and column.share(_ROUNDED.fullmatch) > 0.5:
            doubt = f"ids such as {column.example} were rounded by a spreadsheet: save them as text"
            self.draft.doubt(f"source.{role}", doubt)
        if rivals:
            others = " or ".join(repr(rival.name) for rival in rivals[:3])
            self.draft.doubt(f"source.{role}", f"took {column.name!r}, but it could be {others}")

    def take_first(self, role: str, found: Sequence[Column]) -> None:
        """The others are rivals, unless the first has the very name for the role."""
        rank = found[0].rank(role) or 0
        rivals = [c for c in found[1:] if rank >= 2 and c.texts != found[0].texts]
        self.take(role, found[0], rivals)
        if rank >= 100 and not rivals and not self.sample.source.columns:
            self.draft.doubt(f"source.{role}", f"took {found[0].name!r}, for want of a better")

    def disown_others(self) -> None:
        """A column that merely has a setting's default name must not be read as that setting."""
        present = {column_key(c.name) for c in self.shape.columns}
        for setting in fields(SourceConfig):
            if setting.name == setting.default and setting.name in present - set(self.taken):
                comment = "that column means something else here"
                self.draft.set(f"source.{setting.name}", "", comment)
