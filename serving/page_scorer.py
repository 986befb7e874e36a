"""Scores one request's candidates with one model. The user and the history are embedded once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np
import torch

from clickloop.ads import AdHasher
from clickloop.config import Config
from clickloop.derived import DERIVED
from clickloop.errors import require
from clickloop.features import Fields, Hasher
from clickloop.history import History, Showings
from clickloop.kafka_config import Encoding
from clickloop.records import Page
from serving.auction import Floats, Ints
from serving.fused import Fused, Logits, can_fuse
from serving.ranking import probabilities
from trainer.batch import Collator
from trainer.blueprint import Blueprint
from trainer.derived import Counters, ad_keys, ids_of
from trainer.manifest import split_name
from trainer.model import Model
from trainer.models import build

NO_HISTORY = History(Showings(), Showings())


class Visit(NamedTuple):
    """All of a request but its ads."""

    time: int
    user_id: str
    context: dict[str, Any]
    since: int  # it sees the user's past from then
    past: History


class Passes(NamedTuple):
    pctrs: Floats  # with no ad above
    beneath: Callable[[bytes], Floats]  # from the packed ads above
    ads: tuple[bytes, ...]  # packed
    derived: Ints | None  # the values, for a model that reads them


class Hashers:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.context = Hasher(fields.context)
        self.ads = {encoding: AdHasher(fields.ad, encoding) for encoding in get_args(Encoding)}


class PageScorer:
    def __init__(
        self, name: str, model: Model, published: int = 0, known: Sequence[Hashers] = ()
    ) -> None:
        """It shares `known` hashers, and the ads they remember. A broken model is refused."""
        self.name, self.version, self.model = name, split_name(name)[1], model
        self.published = published
        self.reads_ads_above = model.reads_ads_above
        fields = model.blueprint.fields
        alike = (hashers for hashers in known if hashers.fields == fields)
        self.hashers: Hashers = next(alike, None) or Hashers(fields)
        self._logits = Fused(model) if can_fuse(model) else _unfused(model)
        self._try_out()

    def _try_out(self) -> None:
        """This also compiles its kernels, so that no request waits for that."""
        tensors = [
            *self.model.state_dict().values(),
            *(t.data for t in self.model.tables().values()),
        ]
        require(all(t.sum().isfinite() for t in tensors), "some of its weights are not finite")
        fields = self.hashers.fields
        ad, context = Hasher(fields.ad)("ad", {}), Hasher(fields.context)("user", {})
        passes = self._score(Visit(0, "", {}, 0, NO_HISTORY), context, (ad,), Counters(0, 8))
        scores = passes.pctrs + passes.beneath(ad)
        require(bool(np.isfinite(scores).all()), "its scores are not finite")

    def __call__(
        self, visit: Visit, ads: Sequence[Any], encoding: Encoding, counters: Counters
    ) -> Passes:
        """`ads` have an `ad_id`, and `features` in that encoding."""
        context = self.hashers.context(visit.user_id, visit.context)
        return self._score(visit, context, self.hashers.ads[encoding](ads)[1], counters)

    def _score(
        self, visit: Visit, context: bytes, ads: tuple[bytes, ...], counters: Counters
    ) -> Passes:
        time, user_id, _, since, past = visit
        page = Page(
            time, "", user_id, "", context, [], b"".join(ads), b"", since, past, b"", True, 0
        )
        values = None
        if not ads:
            none = np.empty(0)
            return Passes(none, lambda _: none, ads, np.empty((0, len(DERIVED)), np.int64))
        if self.model.blueprint.derived:
            values = counters.values([page], ad_keys([page.ads]), np.array([len(ads)]))
        logits, later = self._logits(page, None if values is None else ids_of(values))
        return Passes(_pctrs(logits), lambda above: _pctrs(later(above)), ads, values)


def compile_kernels(config: Config) -> None:
    """For the models to come. Compiling holds up every thread, so it is best done at the start."""
    for name in config.train.models:
        blueprint = Blueprint.of(config, name)
        tiny = replace(blueprint, model=replace(blueprint.model, rows=8, codewords=8))
        PageScorer(f"{name}/0", build(tiny))
    Counters(0, 8).count_all()


def _unfused(model: Model) -> Callable[[Page, Ints | None], Logits]:
    collate = Collator(model.blueprint)

    @torch.inference_mode()
    def beneath(page: Page, derived: Ints | None, above: bytes) -> Any:
        return model(collate([page], derived, [above]).map(torch.from_numpy)).numpy()

    return lambda page, derived: (beneath(page, derived, b""), partial(beneath, page, derived))


def _pctrs(logits: Any) -> Floats:
    return probabilities(logits.astype(np.float64))
