import numpy as np
import safetensors.numpy
import torch

from trainer.tensor_file import tensor_file


def test_safetensors_reads_every_kind_of_array_back():
    arrays = {
        "odd/é": np.arange(3, dtype=np.uint32),
        "scalar": np.array(2.5, np.float32),
        "empty": np.zeros((0, 4), np.int64),
        "strided": np.arange(12.0).reshape(3, 4)[:, 1],
        "transposed": np.arange(6).reshape(2, 3).T,
        "torch's": torch.arange(5, dtype=torch.int32),
    }
    found = safetensors.numpy.load(b"".join(tensor_file(arrays)))
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], np.asarray(array), strict=True)
