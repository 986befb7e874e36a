"""Small models of every kind, and pages for them."""

from dataclasses import replace

import torch

from benchmarks.shapes import Shape
from clickloop.config import TrainConfig
from trainer.batch import Collator
from trainer.kernels import GRADIENT
from trainer.learner import Learner

SHAPE = Shape(3, 3, embedding=4, history=2)
PAGES = SHAPE.pages(8000)
COLLATE = Collator(SHAPE.blueprint())

_DEEP = ("wide_deep", "deepfm", "dcn", "masknet", "dstn")
MODELS = {
    **{name: {} for name in ("lr", "fm", "dnn", *_DEEP, "dstn_pooling", "dstn_self", "memonet")},
    **{f"{name}_with_hcnet": {"preset": name, "orders": (2,)} for name in _DEEP},
    "clicked_only": {"preset": "dstn", "auxiliary": ("clicked",)},
    "no_auxiliary": {"preset": "dstn", "auxiliary": ()},
    **{
        f"{restoring}_{shrinking}": {
            "preset": "memonet",
            "restoring": restoring,
            "shrinking": shrinking,
        }
        for restoring in ("lmr", "amr")
        for shrinking in ("sps", "gas", "las")
    },
    "five_hashes": {"preset": "memonet", "hashes": 5, "codewords": 1000},
    "third_order": {"preset": "memonet", "orders": (2, 3)},
    "fourth_order_amr": {
        "preset": "memonet",
        "orders": (4,),
        "restoring": "amr",
        "shrinking": "las",
    },
    "key_fields": {"preset": "memonet", "orders": (2, 3), "key_fields": 2},
}


def blueprint(name):
    sizes = {"rows": 5003, "codewords": 4099, "layers": (16, 8), "attention": 8}
    made = SHAPE.blueprint(name, **sizes | MODELS[name])
    return replace(made, key_fields=(1, 5)) if made.model.key_fields else made


def batch(pages):
    return COLLATE(pages).map(torch.from_numpy)


def trained(name, steps=5, backend="cpu", pages=8, **settings):
    learner = Learner(blueprint(name), TrainConfig(**settings), torch.device("cpu"))
    for table in learner.model.tables().values():
        table.backend = backend
    for step in range(steps):
        learner.step(batch(PAGES[pages * step : pages * (step + 1)]))
    return learner


def same(first, second, tolerance=1e-5):
    torch.testing.assert_close(first, second, atol=tolerance, rtol=tolerance)


def check_that_a_bad_update_is_refused(name, backend, factor):
    learner = trained(name, 1, backend, 3)
    before = learner.tensors()
    learner.model.mlp.register_forward_hook(
        lambda _, __, logits: logits.register_hook(lambda grad: grad * factor) and None
    )
    learner.step(batch(PAGES[100:103]))
    after = learner.tensors()
    for key in ("dense/base", "counts", "gradient_peak"):  # no gradient goes into these
        del before[key], after[key]
    same(after, before, 0)
    assert learner.refused == 1
    for table in learner.model.tables().values():
        assert not table.data[:, table.dim + GRADIENT :].any()
