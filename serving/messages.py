"""What the server is asked and what it answers. The OpenAPI description is made from these."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from clickloop.errors import BadRecord
from clickloop.events import MAX_ID, Amount, Id, Probability, UserId, user_text

MAX_CANDIDATES = 2000

_Features = Annotated[
    Raw,
    Meta(description="The values of `[features] ad`", extra_json_schema={"type": "object"}),
]
_Context = Annotated[dict[str, Any] | None, Meta(description="The values of `[features] context`")]
_Time = Annotated[
    int | float | str | None, Meta(description="Epoch milliseconds or ISO 8601; by default, now")
]


def id_text(value: UserId, field: str) -> str:
    """JSON's integers can have any length, and the join would reject a page with such an id."""
    if len(text := user_text(value)) > MAX_ID:
        raise BadRecord(f"{field} is over {MAX_ID:,} characters")
    return text


class Candidate(Struct, gc=False):
    """An ad to be scored."""

    ad_id: Id
    features: _Features = field(default_factory=Raw)


class Bid(Struct, gc=False):
    """An ad that bids for a slot. Amounts are per click, but for `budget` and `spent`."""

    ad_id: Id
    bid: Annotated[float, Meta(ge=0, le=1e15)]
    features: _Features = field(default_factory=Raw)
    floor: Amount = None
    pctr: Annotated[Probability, Meta(description="Yours: it ranks until there is a champion")] = (
        None
    )
    shadow_pctr: Annotated[Probability, Meta(description="Logged, to be judged by replay")] = None
    campaign: UserId = None
    budget: Annotated[Amount, Meta(description="The campaign's, for a day")] = None
    spent: Annotated[Amount, Meta(description="Today. At `budget`, the ad takes no part")] = None


class ScoreRequest(Struct, gc=False):
    candidates: Annotated[list[Candidate], Meta(max_length=MAX_CANDIDATES)]
    user_id: UserId = None
    context: _Context = None
    time: _Time = None
    above: Annotated[
        list[Candidate], Meta(max_length=255, description="Ads already placed, top first")
    ] = []


class RankRequest(Struct, gc=False):
    candidates: Annotated[list[Bid], Meta(max_length=MAX_CANDIDATES)]
    user_id: UserId = None
    context: _Context = None
    time: _Time = None
    request_id: Annotated[Id | None, Meta(description="By default, a random one")] = None


class ClickRequest(Struct, gc=False):
    request_id: Id
    ad_id: Id
    user_id: Annotated[UserId, Meta(description="As in the page's request")] = None
    time: _Time = None


class Score(Struct, gc=False, omit_defaults=True, rename={"derived": "derived/2"}):
    ad_id: str
    pctr: Annotated[float, Meta(description="The chance of a click in the top slot")]
    derived: Annotated[list[int] | None, Meta(description="To copy into the impression")] = None


class Scores(Struct, gc=False):
    """The candidates' scores, in the order asked."""

    model: Annotated[str, Meta(examples=["dstn/42"])]
    version: int
    time: int
    candidates: list[Score]


class Placed(Struct, gc=False):
    ad_id: str
    slot: int
    pctr: float
    price: Annotated[float, Meta(description="Per click")]


class RankedPage(Struct, gc=False):
    """The ads to show, top first. A click on one must carry this `request_id` and `user_id`."""

    request_id: str
    user_id: str | None
    time: int
    model: Annotated[str | None, Meta(description="Null if your own scores ranked")]
    version: int | None
    ads: list[Placed]
    logged: Annotated[bool, Meta(description="Whether it is on its way to Kafka")] = False


class Logged(Struct, gc=False):
    logged: Annotated[bool, Meta(description="Whether it is on its way to Kafka")]


class PastAd(Struct, gc=False):
    ad_id: str
    time: int


class UserHistory(Struct, gc=False):
    """The lists that a request would be scored with now, newest first."""

    user_id: str
    clicked: list[PastAd]
    unclicked: list[PastAd]


class Readiness(Struct, gc=False):
    ready: bool
    reason: str


class Fault(Struct, gc=False):
    error: str
