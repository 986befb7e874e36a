"""One page's scores, against the model's own."""

import numpy as np
import pytest
import torch

from serving.fused import Fused, can_fuse
from tests.support.models import COLLATE, MODELS, PAGES, trained


@pytest.mark.parametrize("name", MODELS)
def test_a_fused_model_scores_as_its_pytorch_form_does(name):
    model = trained(name, 20).model
    fused = {"dnn", "dstn", "memonet", "dstn_with_hcnet", "clicked_only", "no_auxiliary"}
    assert can_fuse(model) == (
        name in fused | {"lmr_gas", "five_hashes", "third_order", "key_fields"}
    )
    if not can_fuse(model):
        return
    pages, spans = PAGES[500:520], [slice(start, start + 4) for start in range(0, 80, 4)]
    first, beneath = Fused(model)(pages, spans, None)
    for number, (page, other) in enumerate(zip(pages, PAGES[600:], strict=False)):
        later = beneath(number, other.ads), beneath(number, b"")
        for above, logits in zip(
            (other.ads, b"", b""), (*later, first[spans[number]]), strict=True
        ):
            with torch.no_grad():
                expected = model(COLLATE([page], None, [above]).map(torch.from_numpy))
            np.testing.assert_allclose(logits, expected, atol=2e-5)
    assert np.ptp(first) > 1e-4
