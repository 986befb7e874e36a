"""Scores many requests' candidates with a version's model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import torch

from serving.auction import Floats, Ints
from simulator.requests import Requests
from trainer.batch import Collator
from trainer.model import Model

_BATCH = 1024  # ads scored at once: about what the CPU's cache holds


@dataclass(slots=True)
class _Slate:
    context: bytes
    ads: bytes
    clicked: bytes
    unclicked: bytes
    slots: bytes = b""
    labels: bytes = b""


@dataclass
class ModelScorer:
    model: Model
    reads_ads_above: bool = field(init=False)

    def __post_init__(self) -> None:
        self.reads_ads_above = self.model.reads_ads_above
        self._collate = Collator(self.model.blueprint)

    @torch.inference_mode()
    def logits(self, requests: Requests, chosen: Ints, above: Ints | None = None) -> Floats:
        """The top-slot logits of some candidates, which are listed by request.

        They stand beneath the candidates `above`. Without those, they are pages, top first.
        """
        ads = _by_request(requests, chosen)
        parts = zip(requests.contexts, ads, requests.clicked, requests.unclicked, strict=True)
        slates = [_Slate(*part) for part in parts]
        winners = None if above is None else _by_request(requests, above)
        logits = [np.empty(0)]
        firsts = np.searchsorted(_requests_of(requests, chosen), range(len(ads) + 1))
        for span in _batches(firsts[:-1]):
            own = chosen[firsts[span.start] : firsts[span.stop]]
            derived = None if requests.derived is None else requests.derived[own]
            batch = self._collate(slates[span], derived, None if winners is None else winners[span])
            if batch.targets.size:
                logits.append(self.model(batch.map(torch.from_numpy)).numpy())
        return np.concatenate(logits)

    @torch.inference_mode()
    def position_effects(self, slots: Ints) -> Floats:
        """What standing in each slot adds to the top-slot logit."""
        return np.asarray(self.model.position_effects(torch.from_numpy(slots)), np.float64)


def _requests_of(requests: Requests, chosen: Ints) -> Ints:
    return np.searchsorted(requests.bids.starts, chosen, "right") - 1


def _by_request(requests: Requests, chosen: Ints) -> list[bytes]:
    ads = [requests.ads[k] for k in chosen.tolist()]
    bounds = np.searchsorted(_requests_of(requests, chosen), range(len(requests.contexts) + 1))
    return [b"".join(ads[start:end]) for start, end in pairwise(bounds.tolist())]


def _batches(firsts: Ints) -> Iterator[slice]:
    """Runs of whole requests, from the number of ads that come before each."""
    cuts = np.flatnonzero(np.diff(firsts // _BATCH)) + 1
    return (slice(start, end) for start, end in pairwise([0, *cuts.tolist(), len(firsts)]))
