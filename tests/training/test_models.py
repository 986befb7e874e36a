"""One contract for every model, and each against its paper's equations."""

import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from benchmarks.shapes import Shape
from clickloop.config import TrainConfig
from tests.support.site import ROOT
from trainer.accuracy import Scorecard
from trainer.batch import Collator
from trainer.kernels import ID_MASK, plain
from trainer.learner import Learner
from trainer.models import MODELS
from trainer.padding import Padding

SHAPE = Shape(3, 3, embedding=4, history=2)
BLUEPRINT = SHAPE.blueprint(rows=5003, codewords=4099, layers=(16, 8), attention=8)
PAGES = SHAPE.pages(8000)
COLLATE = Collator(BLUEPRINT.fields, BLUEPRINT.contextual)


def batch(pages):
    return COLLATE(pages).map(torch.from_numpy)


def trained(name, steps=5, backend="cpu"):
    learner = Learner(name, BLUEPRINT, TrainConfig(), torch.device("cpu"))
    for table in learner.model.tables().values():
        table.backend = backend
    for step in range(steps):
        learner.step(batch(PAGES[8 * step : 8 * step + 8]))
    return learner


def same(first, second, tolerance=1e-5):
    torch.testing.assert_close(first, second, atol=tolerance, rtol=tolerance)


every_model = pytest.mark.parametrize("name", MODELS)


@every_model
def test_scoring_changes_nothing_and_a_seed_repeats(name):
    learner = trained(name)
    learner.model(batch(PAGES[:50]))
    same(learner.tensors(), trained(name).tensors(), 0)


@every_model
def test_a_step_returns_the_scores_from_before_it(name):
    learner, examples = trained(name), batch(PAGES[100:110])
    before = learner.model.click_logits(examples)
    same(learner.step(examples), before, 0)
    assert not torch.equal(learner.model.click_logits(examples), before)


@every_model
def test_a_batch_equals_its_pages(name):
    model = trained(name).model
    same(model(batch(PAGES[:9])), torch.cat([model(batch([page])) for page in PAGES[:9]]))


@every_model
def test_a_saved_learner_goes_on_as_the_original_does(name):
    original, copy = trained(name), trained(name, steps=0)
    copy.load(safetensors.torch.load(safetensors.torch.save(original.tensors())))
    for learner in (original, copy):
        learner.step(batch(PAGES[100:110]))
    same(copy.tensors(), original.tensors(), 0)


@every_model
def test_it_learns(name):
    learner, card = trained(name, steps=0), Scorecard()
    for start in range(0, len(PAGES), 32):
        examples = batch(PAGES[start : start + 32])
        logits = learner.step(examples)
        if start > len(PAGES) / 2:
            card.add(logits.numpy(), examples.labels.numpy())
    assert card.accuracy().auc > 0.7


@every_model
def test_compiled_kernels_give_the_plain_ones_result(name):
    same(trained(name).tensors(), trained(name, backend="plain").tensors(), 1e-3)


def test_triton_kernels_give_the_plain_ones_result_in_the_interpreter():
    pytest.importorskip("triton", reason="PyTorch brings Triton on Linux only")
    program = (
        "from tests.training.test_models import *\n"
        "for name in MODELS:\n"
        "    same(trained(name, 3, 'cuda').tensors(), trained(name, 3, 'plain').tensors(), 1e-3)"
    )
    env = os.environ | {"TRITON_INTERPRET": "1"}
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=env).returncode == 0


@every_model
def test_padding_for_a_cuda_graph_teaches_nothing(name):
    ragged, padded, padding = trained(name), trained(name), Padding(BLUEPRINT.fields)
    for pages in (PAGES[100:130], PAGES[130:135]):
        padding.grow_to(examples := COLLATE(pages))
        padding.pack(examples, packed := np.empty(padding.length, np.int64))
        logits = padded.step(padding.view(torch.from_numpy(packed)))
        same(logits[: examples.targets.size], ragged.step(batch(pages)))
    same(padded.tensors(), ragged.tensors(), 1e-3)


def embed(model, packed):
    """[ads or contexts, fields * dim], for three fields of one id each."""
    rows = (np.frombuffer(packed, "<i8") & ID_MASK) % len(model.embeddings.data)
    return model.embeddings.data[rows, :4].view(-1, 12)


def test_dstn_is_equations_4_to_6():
    model, page = trained("dstn").model, PAGES[3]
    ads, expected = embed(model, page.ads), []
    for place, ad in enumerate(ads):
        target = torch.cat([embed(model, page.context)[0], ad])
        kinds = (ads[: min(place, 1)], embed(model, page.clicked), embed(model, page.unclicked))
        parts = [target]
        for attention, others in zip(model.attention, kinds, strict=True):
            w = torch.cat([attention.of_target.weight, attention.of_ad.weight], 1)
            total = torch.zeros(12)
            for other in others:
                hidden = torch.relu(w @ torch.cat([target, other]) + attention.of_target.bias)
                total += torch.exp(attention.h.weight[0] @ hidden + attention.h.bias) * other
            parts.append(total)
        expected.append(model.mlp(torch.cat(parts)[None]))
    same(model(batch([page])), torch.cat(expected))


def test_memonet_restores_each_cross_and_then_shrinks():
    model, page = trained("memonet").model, PAGES[3]
    hcnet, keys = model.hcnet, torch.tensor(np.frombuffer(page.context + page.ads[:24], "<i8"))
    embedded = embed(model, page.context + page.ads[:24]).flatten()
    scores, crosses = iter(hcnet.attention(embedded)), torch.zeros(6, 4)
    for i in range(6):
        for j in range(i + 1, 6):
            rows = plain.address(keys[None], torch.tensor([[i], [j]]), 2, 4099).flatten()
            restored = hcnet.restore.weight @ hcnet.codebook.data[rows, :4].flatten()
            crosses[[i, j]] += next(scores) * restored
    assert crosses.abs().sum() > 0
    same(model(batch([page]))[:1], model.mlp(torch.cat([embedded, crosses.flatten()])[None]))


def test_the_scorecard_is_the_exact_auc_and_log_loss():
    random, card = np.random.default_rng(0), Scorecard()
    logits = random.normal(-2, 1, 2000).round(1)
    rates = 1 / (1 + np.exp(-logits))
    labels = (random.random(2000) < rates).astype(np.int64)
    card.add(logits, labels)
    order = np.sign(logits[labels == 1][:, None] - logits[labels == 0])
    assert card.accuracy().auc == pytest.approx((order.mean() + 1) / 2)
    loss = -np.log(np.where(labels, rates, 1 - rates)).mean()
    assert card.accuracy().log_loss == pytest.approx(loss)


def test_model_code_imports_with_no_kafka():
    program = "import sys; sys.modules['confluent_kafka'] = None\n"
    program += "import trainer.training, serving.ranking"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
