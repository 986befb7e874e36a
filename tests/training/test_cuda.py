"""The CUDA path, where there is a GPU. `test_models.py` checks its parts without one."""

import numpy as np
import pytest
import torch

from clickloop.config import TrainConfig
from clickloop.ports import free_port
from tests.support.models import COLLATE, MODELS, PAGES, SHAPE, blueprint, same
from tests.support.site import until
from trainer.distributed.exchange import SharedSteps
from trainer.distributed.group import joined
from trainer.distributed.shares import Share
from trainer.kernels import FLAG
from trainer.learner import Learner
from trainer.steps import EagerSteps, GraphSteps

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


def check_against_the_cpu(made, batches):
    ours, theirs = (Learner(made, TrainConfig(), device) for device in (CUDA, CPU))
    on_gpu, on_cpu = GraphSteps([ours]), EagerSteps([theirs])
    for examples in batches:
        same(on_gpu(examples)(), on_cpu(examples)(), 1e-3)
    same(on_gpu(batches[0])(), on_cpu(batches[0])(), 1e-3)
    theirs.load(ours.tensors())  # as a server on a CPU does
    same(on_gpu(batches[1])(), on_cpu(batches[1])(), 1e-4)
    for table in ours.model.tables().values():
        assert not table.data[:, table.dim + FLAG :].view(torch.int32).any()


@pytest.mark.parametrize("name", MODELS)
def test_a_graph_learns_as_the_cpu_does_while_batches_grow_and_shrink(name):
    spans = (0, 8), (8, 30), (30, 31), (31, 300)
    check_against_the_cpu(blueprint(name), [COLLATE(PAGES[slice(*span)]) for span in spans])


@pytest.mark.parametrize("embedding", [1, 3, 7, 10, 15, 32, 50])
def test_every_width_of_row_learns_as_on_the_cpu(embedding):
    made = SHAPE.blueprint("memonet", embedding=embedding, rows=5003, codewords=4099)
    check_against_the_cpu(made, [COLLATE(PAGES[:20]), COLLATE(PAGES[20:120])])


def test_a_non_finite_update_is_never_applied():
    learner = Learner(blueprint("memonet"), TrainConfig(), CUDA)
    steps, factor = GraphSteps([learner]), torch.ones((), device=CUDA)
    learner.model.mlp.register_forward_hook(
        lambda _, __, logits: logits.register_hook(lambda grad: grad * factor) and None
    )
    steps(COLLATE(PAGES[:50]))()
    before = learner.tensors()
    factor.fill_(float("nan"))
    steps(COLLATE(PAGES[50:90]))()
    after = learner.tensors()
    for key in ("dense/base", "counts"):  # no gradient goes into these
        del before[key], after[key]
    same(after, before, 0)
    assert learner.refused == 1


def test_gradients_that_go_through_nccl_are_learned_as_on_the_cpu(monkeypatch):
    alone = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1"}
    for name, value in (alone | {"MASTER_PORT": free_port()}).items():
        monkeypatch.setenv(name, str(value))
    ours, theirs = (Learner(blueprint("dstn_with_hcnet"), TrainConfig(), d) for d in (CUDA, CPU))
    with joined(TrainConfig(device="cuda")) as group:
        on_gpu, on_cpu = SharedSteps([ours], CUDA, group), EagerSteps([theirs])
        for start in (0, 30, 0):
            examples = COLLATE(PAGES[start : start + 30])
            share = Share(examples.labels, np.ones(len(examples.labels), bool))
            same(on_gpu(examples, share)(), on_cpu(examples)(), 1e-3)


def test_a_killed_trainer_resumes_and_ends_as_accurate_as_on_the_cpu(folder, market_logs):
    def train(device):
        folder.set(train__device=device, registry=folder.path / device)
        result = folder.run("train", *market_logs)
        assert f"on {device}" in result.stderr
        return folder.for_market().manifests()[-1]

    folder.for_market()
    folder.set(train__device="cuda", registry=folder.path / "cuda")
    trainer = folder.start("clickloop", "train", *market_logs)
    until(folder.for_market().versions, 120)
    trainer.process.kill()
    trainer.process.wait()
    on_gpu, on_cpu = train("cuda"), train("cpu")
    assert on_gpu.examples == on_cpu.examples == 32_000
    for name, accuracy in on_cpu.accuracy.items():
        assert on_gpu.accuracy[name].auc == pytest.approx(accuracy.auc, abs=0.005)
