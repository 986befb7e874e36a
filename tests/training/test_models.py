"""One contract for every model."""

import os
import subprocess
import sys
from itertools import product
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch

from clickloop import ClickloopError
from clickloop.config import TrainConfig
from clickloop.model_config import PRESETS
from tests.support.models import COLLATE, MODELS, PAGES, SHAPE, batch, blueprint, same, trained
from tests.support.site import ROOT
from trainer.accuracy import Scorecard
from trainer.kernels import pairs, plain
from trainer.learner import Learner
from trainer.models import BACKBONES, build
from trainer.padding import Padding
from trainer.table import Table

every_model = pytest.mark.parametrize("name", MODELS)


def test_the_contract_covers_every_backbone():
    assert {trained(name, 0).model.blueprint.model.backbone for name in MODELS} == set(BACKBONES)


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
def test_a_batch_equals_its_pages_and_its_examples(name):
    model = trained(name).model
    whole = model(batch(PAGES[:9]))
    same(whole, torch.cat([model(batch([page])) for page in PAGES[:9]]), 1e-4)
    kept = np.arange(36) % 3 == 1
    same(whole[kept], model(COLLATE(PAGES[:9]).select(kept, 3).map(torch.from_numpy)), 1e-4)


@every_model
def test_a_context_that_is_multiplied_once_for_its_page_teaches_the_same(name, monkeypatch):
    apart = trained(name, 3)
    monkeypatch.setattr("trainer.model._WORTH_SHARING", 1)
    shared = trained(name, 3)
    assert shared.model.inputs(batch(PAGES[:2])).shared
    same(shared.tensors(), apart.tensors(), 5e-3)


@every_model
def test_a_saved_learner_goes_on_as_the_original_does(name):
    original, copy = trained(name), trained(name, steps=0)
    copy.load(safetensors.torch.load(safetensors.torch.save(original.tensors())))
    for learner in (original, copy):
        learner.step(batch(PAGES[100:110]))
    same(copy.tensors(), original.tensors(), 0)


@every_model
def test_it_learns_and_is_calibrated(name):
    learner, card = trained(name, steps=0), Scorecard()
    for start in range(0, len(PAGES), 64):
        examples = batch(PAGES[start : start + 64])
        logits = learner.step(examples)
        if start > len(PAGES) / 2:
            card.add(logits.numpy(), examples.labels.numpy())
    assert card.accuracy().auc > 0.7
    assert card.accuracy().calibration == pytest.approx(1, abs=0.04)
    assert learner.refused == 0


@every_model
def test_compiled_kernels_give_the_plain_ones_result(name):
    same(trained(name, 3).tensors(), trained(name, 3, "plain").tensors(), 5e-3)


@pytest.mark.parametrize("embedding", [7, 10, 50])
def test_rows_of_any_width_learn_as_plain_ones_do_and_all_are_saved(embedding):
    made = SHAPE.blueprint("memonet", embedding=embedding, rows=5003, codewords=4099)
    compiled, defining = (Learner(made, TrainConfig(), torch.device("cpu")) for _ in range(2))
    for table in defining.model.tables().values():
        table.backend = "plain"
    for learner, start in product((compiled, defining), (0, 8, 16)):
        learner.step(batch(PAGES[start : start + 8]))
    same(compiled.tensors(), defining.tensors(), 5e-3)
    for table in compiled.model.tables().values():
        rows, values = table.rows_in_use()
        assert rows.tolist() == table.data.any(1).nonzero()[:, 0].tolist() != []
        same(values, table.data[rows, : table.dim + 1], 0)


@pytest.mark.parametrize("width", [1, 7, 130])
@pytest.mark.parametrize("pages", [1, 2, 40])
def test_compiled_attention_gives_the_plain_forms_result_and_gradients(width, pages):
    examples = batch(PAGES[:pages])
    torch.manual_seed(width)
    count = examples.targets.size
    for own in examples.auxiliary:
        shapes = (count, width), (own.ads.size, width), (width,)
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        slope, results = torch.randn(count, width), []
        for scores, sums in (pairs.scores, pairs.sums), (pairs.plain_scores, pairs.plain_sums):
            out = sums(scores(*inputs, own), inputs[1], own, count)
            results.append([out, *torch.autograd.grad(out, inputs, slope)])
        same(*results, 1e-3)
        if len(own.ad):
            assert pairs.scores(inputs[0] * torch.nan, *inputs[1:], own).isnan().all()


def test_triton_kernels_give_the_plain_ones_result_in_the_interpreter():
    pytest.importorskip("triton", reason="PyTorch brings Triton on Linux only")
    program = (
        "from tests.support.models import *\n"
        "for name in ('dstn', 'third_order', 'key_fields'):\n"
        "    same(*(trained(name, 2, own, 3).tensors() for own in ('cuda', 'plain')), 5e-3)\n"
        "check_that_a_bad_update_is_refused('memonet', 'cuda', float('nan'))"
    )
    env = os.environ | {"TRITON_INTERPRET": "1"}
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=env).returncode == 0


def test_triton_kernels_compile_for_an_h100(monkeypatch):
    triton = pytest.importorskip("triton", reason="PyTorch brings Triton on Linux only")
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    built = {}

    def build_only(kernel, *arguments, grid, warmup, **options):
        given = list(zip(kernel.params, arguments, strict=True))
        kinds = {p.name: "constexpr" if p.is_constexpr else mangle_type(v) for p, v in given}
        constants = {p.name: value for p, value in given if p.is_constexpr}
        source = triton.compiler.ASTSource(kernel, kinds, constants)
        built[kernel.__name__] = triton.compile(source, GPUTarget("cuda", 90, 32), options)

    monkeypatch.setattr(triton.JITFunction, "run", build_only)
    trained("third_order", 1, "cuda")
    assert len(built) == 6 and all(kernel.asm["cubin"] for kernel in built.values())


@every_model
def test_padding_for_a_cuda_graph_teaches_nothing(name):
    ragged, padded, padding = trained(name), trained(name), Padding(SHAPE.blueprint())
    padding.grow_to(COLLATE(PAGES[:2]))
    padded.step(padding.view(torch.zeros(padding.length, dtype=torch.int64)))  # as in a capture
    same(padded.tensors(), ragged.tensors(), 0)
    for pages in (PAGES[100:130], PAGES[130:135]):
        padding.grow_to(examples := COLLATE(pages))
        padding.pack(examples, packed := np.empty(padding.length, np.int64))
        logits = padded.step(padding.view(torch.from_numpy(packed)))
        same(logits[: examples.targets.size], ragged.step(batch(pages)), 1e-3)


@every_model
def test_a_step_never_reads_a_value_on_the_host(name):
    """On the meta device, tensors have no values: any read, as would stall a GPU, is an error."""

    class Valueless:
        gather = staticmethod(lambda data, dim, ids, bags, count: data.new_empty(count, dim))
        address = staticmethod(plain.address)
        shrink = staticmethod(plain.shrink)
        unshrink = staticmethod(plain.unshrink)
        update_dense = staticmethod(plain.update_dense)
        scatter = update = staticmethod(lambda *_: None)

    meta = torch.device("meta")
    learner = Learner(blueprint(name), TrainConfig(), meta)
    with mock.patch.object(Table, "kernels", Valueless):
        assert learner.step(batch(PAGES[:8]).map(lambda array: array.to(meta))).shape == (32,)


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_builds_and_scores(name):
    assert build(SHAPE.blueprint(name))(batch(PAGES[:2])).isfinite().all()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("memonett", {}, "did you mean memonet"),
        ("lr", {"orders": (2,)}, "lr has no place for model.orders"),
        ("memonet", {"orders": (7,)}, "6 fields make 0 crosses"),
    ],
)
def test_a_model_that_cannot_be_built_says_why(name, settings, message):
    with pytest.raises(ClickloopError, match=message):
        build(SHAPE.blueprint(name, **settings))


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
    program += "import trainer.training, serving.ranker"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
