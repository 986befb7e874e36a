"""Memory for tables and steps. NumPy asks for huge pages where there are any; PyTorch does not."""

import numpy as np
import torch
from torch import Tensor

CACHE_LINE = 16  # floats

_BLOCK = 31 * 2**20  # bytes: just under the most that glibc will ever take from its heap


def zeros(rows: int, width: int, device: torch.device) -> Tensor:
    """On the CPU, they cost nothing until they are written."""
    if device.type != "cpu":
        return torch.zeros(rows, width, device=device)
    memory = np.zeros(rows * width + CACHE_LINE, np.float32)
    start = -memory.ctypes.data // 4 % CACHE_LINE
    return torch.from_numpy(memory[start : start + rows * width]).view(rows, width)


def widen_heap() -> None:
    """Spares each step from faulting its working memory in anew, a small page at a time.

    Once it has freed the first block, glibc keeps twice as much for reuse. The next two then come
    from its heap, and leave that in huge pages.
    """
    np.empty(_BLOCK, np.uint8)
    np.empty(_BLOCK, np.uint8), np.empty(_BLOCK * 3 // 4, np.uint8)
