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
    score = Fused(model)
    for page, other in zip(PAGES[500:540], PAGES[600:], strict=False):
        first, beneath = score(page, None)
        for above, logits in ((b"", first), (other.ads, beneath(other.ads)), (b"", beneath(b""))):
            with torch.no_grad():
                expected = model(COLLATE([page], None, [above]).map(torch.from_numpy))
            np.testing.assert_allclose(logits, expected, atol=2e-5)
        assert np.ptp(first) > 1e-4
