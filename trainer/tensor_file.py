"""Arrays as a safetensors file, which that library reads.

Its own writer copies a table twice, and holds the interpreter's lock meanwhile, so learning waits.
"""

from collections.abc import Buffer, Mapping
from typing import Any

import msgspec
import numpy as np


def tensor_file(tensors: Mapping[str, Any]) -> list[Buffer]:
    """Of NumPy's arrays of numbers, or PyTorch's on the CPU. The parts share their memory."""
    arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
    layout, parts, end = {}, [], 0
    for name in sorted(arrays, key=lambda name: -arrays[name].itemsize):  # so that each is aligned
        array = arrays[name]
        kind, span = f"{array.dtype.kind.upper()}{8 * array.itemsize}", (end, end + array.nbytes)
        layout[name], end = {"dtype": kind, "shape": array.shape, "data_offsets": span}, span[1]
        parts.append(array.ravel().view(np.uint8).data)
    header = msgspec.json.encode(layout)
    header += b" " * (-len(header) % 8)
    return [len(header).to_bytes(8, "little"), header, *parts]
