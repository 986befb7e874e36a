"""Scores requests' candidates with one model. Each user and history is embedded only once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import torch

from clickloop.config import Config
from clickloop.errors import require
from clickloop.events import Ad
from clickloop.history import NO_HISTORY
from clickloop.records import Page
from serving.auction import Floats, Ints
from serving.fused import Fused, Logits, can_fuse
from serving.slate import Hashers, Slate, Visit
from trainer.batch import Collator
from trainer.blueprint import Blueprint
from trainer.derived import Counters, ad_keys, ids_of
from trainer.logits import probabilities
from trainer.manifest import split_name
from trainer.model import Model
from trainer.models import build


class Passes(NamedTuple):
    pctrs: Floats  # with no ad above
    beneath: Callable[[bytes], Floats]  # from the packed ads above
    derived: list[list[int]] | None  # each candidate's values, for a model that reads them


class PageScorer:
    def __init__(
        self, name: str, model: Model, published: int = 0, known: Sequence[Hashers] = ()
    ) -> None:
        """It shares `known` hashers, and the ads they remember. A broken model is refused."""
        self.name, self.version, self.published = name, split_name(name)[1], published
        self.model, self.reads_ads_above = model, model.reads_ads_above
        fields = model.blueprint.fields
        alike = (hashers for hashers in known if hashers.fields == fields)
        self.hashers = next(alike, None) or Hashers(fields)
        self._logits = Fused(model) if can_fuse(model) else _unfused(model)
        self._try_out()

    def _try_out(self) -> None:
        """This also compiles its kernels, so that no request waits for that."""
        tables = (table.data for table in self.model.tables().values())
        finite = (
            tensor.sum().isfinite() for tensor in (*self.model.state_dict().values(), *tables)
        )
        require(all(finite), "some of its weights are not finite")
        slate = Hashers(self.hashers.fields)(Visit(0, "", {}, 0, NO_HISTORY), [Ad("ad")], "json")
        (passes,) = self([slate], Counters(0, 8))
        scores = passes.pctrs + passes.beneath(slate.ads[0])
        require(bool(np.isfinite(scores).all()), "its scores are not finite")

    def __call__(self, slates: Sequence[Slate], counters: Counters) -> list[Passes]:
        pages, sizes = [slate.page for slate in slates], [len(slate.ads) for slate in slates]
        if not any(sizes):
            return [Passes(np.empty(0), lambda _: np.empty(0), None)] * len(slates)
        ids = derived = None
        if self.model.blueprint.derived:
            values = counters.values(pages, ad_keys([page.ads for page in pages]), np.array(sizes))
            ids, derived = ids_of(values), values.tolist()
        spans = list(starmap(slice, pairwise(accumulate(sizes, initial=0))))
        logits, later = self._logits(pages, spans, ids)
        pctrs = probabilities(logits)

        def beneath(number: int, above: bytes) -> Floats:
            return probabilities(later(number, above)) if sizes[number] else pctrs[:0]

        return [
            Passes(pctrs[span], partial(beneath, number), derived and derived[span])
            for number, span in enumerate(spans)
        ]


def compile_kernels(config: Config) -> None:
    """For the models to come. Compiling holds up every thread, so it is best done at the start."""
    for name in config.train.models:
        blueprint = Blueprint.of(config, name)
        tiny = replace(blueprint, model=replace(blueprint.model, rows=8, codewords=8))
        PageScorer(f"{name}/0", build(tiny))
    Counters(0, 8).count_all()


def _unfused(model: Model) -> Callable[[list[Page], list[slice], Ints | None], Logits]:
    collate = Collator(model.blueprint)

    @torch.inference_mode()
    def logits(pages: list[Page], derived: Ints | None, above: bytes) -> Any:
        return model(collate(pages, derived, [above] * len(pages)).map(torch.from_numpy)).numpy()

    def score(pages: list[Page], spans: list[slice], derived: Ints | None) -> Logits:
        def beneath(number: int, above: bytes) -> Any:
            own = None if derived is None else derived[spans[number]]
            return logits([pages[number]], own, above)

        return logits(pages, derived, b""), beneath

    return score
