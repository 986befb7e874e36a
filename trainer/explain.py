"""What a model relies on: its fields, its kinds of auxiliary ad, and its attention."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from clickloop.model_config import AUXILIARY
from clickloop.records import Page
from trainer.batch import Auxiliary, Bags, Batch
from trainer.key_fields import field_attention
from trainer.model import Model
from trainer.models.dstn import DSTN
from trainer.sample import Sample

_PAGES = 3
_MOST_SCORED = 200_000  # examples, over all the fields that are shuffled
_USUAL_CROSSES = 400  # past which they set the cost of an example
_LEAST = 400  # examples, whatever they cost
_MOST_THREADS = 8


@dataclass
class Attended:
    """An ad, and for each kind of auxiliary ad, their ids and weights."""

    ad_id: str
    slot: int
    clicked: bool
    pctr: float
    weights: dict[str, list[tuple[str, float]]]


@dataclass
class Explanation:
    examples: int
    fields: dict[str, float]  # the relative rise in log loss when each is shuffled
    attention: dict[str, float]  # HCNet's, as each field's share
    auxiliary: dict[str, float]  # the relative rise in log loss without each kind
    pages: list[Attended]


@torch.no_grad()
def explain(model: Model, sample: Sample) -> Explanation:
    blueprint, whole = model.blueprint, sample.batch(model.blueprint)
    names = [field.rpartition(":")[0] for field in blueprint.all_fields]
    crosses = sum(hcnet.get_buffer("members").shape[1] for hcnet in model.hcnets.values())
    most = max(_LEAST, _MOST_SCORED // len(names) // max(1, crosses // _USUAL_CROSSES))
    latest = np.arange(whole.targets.size)[::-1] < most
    batch = whole.select(latest, len(blueprint.target_fields))
    usual = _loss(model, batch)
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        losses = pool.map(lambda f: _loss(model, _shuffled(model, batch, f)), range(len(names)))
    rises = {name: loss / usual - 1 for name, loss in zip(names, losses, strict=True)}
    explanation = Explanation(
        batch.targets.size, dict(sorted(rises.items(), key=lambda item: -item[1])), {}, {}, []
    )
    if 2 in blueprint.model.orders and blueprint.model.shrinking == "gas":
        scores = field_attention(model, batch.map(torch.from_numpy))
        explanation.attention = {n: s / sum(scores) for n, s in zip(names, scores, strict=True)}
    if isinstance(model, DSTN):
        for kind in blueprint.model.auxiliary:
            explanation.auxiliary[kind] = _loss(model, _without(batch, kind)) / usual - 1
        explanation.pages = _attended(model, sample.pages, whole)
    return explanation


@torch.no_grad()
def _loss(model: Model, batch: Batch) -> float:
    logits = model.click_logits(batch.map(torch.from_numpy)).double().numpy()
    return float((np.logaddexp(0, logits) - batch.labels * logits).mean())


def _shuffled(model: Model, batch: Batch, field: int) -> Batch:
    """Each context or ad gets another's value in one field."""

    def shuffle(bags: Bags, fields: int, place: int) -> Bags:
        owner, own = np.divmod(bags.bags, fields)
        others = np.random.default_rng(0).permutation(bags.size)[owner]
        return bags._replace(bags=np.where(own == place, others, owner) * fields + own)

    contexts = model.context_fields
    if field < contexts:
        return batch._replace(contexts=shuffle(batch.contexts, contexts, field))
    return batch._replace(targets=shuffle(batch.targets, model.fields - contexts, field - contexts))


def _without(batch: Batch, kind: str) -> Batch:
    auxiliary = [
        Auxiliary(own.ads, own.example[:0], own.ad[:0]) if name == kind else own
        for name, own in zip(AUXILIARY, batch.auxiliary, strict=True)
    ]
    return batch._replace(auxiliary=tuple(auxiliary))


def _attended(model: DSTN, pages: list[Page], whole: Batch) -> list[Attended]:
    """Of the examples with most auxiliary ads, and of those the clicked: one from each page."""
    counts = sum(np.bincount(kind.example, minlength=len(whole.page)) for kind in whole.auxiliary)
    ranked = np.argsort(-2 * counts - whole.labels, kind="stable")
    firsts = np.sort(np.unique(whole.page[ranked], return_index=True)[1])[:_PAGES]
    attended = []
    for example in ranked[firsts]:
        page, place = (
            pages[whole.page[example]],
            int((whole.page[:example] == whole.page[example]).sum()),
        )
        only = whole.select(
            np.arange(len(whole.page)) == example, len(model.blueprint.target_fields)
        )
        batch = only.map(torch.from_numpy)
        ad_ids = dict(
            zip(AUXILIARY, (page.ad_ids, page.clicked_ids, page.unclicked_ids), strict=True)
        )
        alphas = (alpha.tolist() for *_, alpha in model.attend(batch, model.inputs(batch)))
        weights = {
            str(kind): list(zip(ad_ids[kind], alpha, strict=False))
            for kind, alpha in zip(model.blueprint.model.auxiliary, alphas, strict=True)
        }
        pctr = float(model.click_logits(batch).sigmoid())
        clicked = bool(page.labels[place])
        attended.append(Attended(page.ad_ids[place], page.slots[place], clicked, pctr, weights))
    return attended
