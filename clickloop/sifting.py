"""Work in bulk on records of which a few may be bad."""

from collections.abc import Callable, Sequence
from typing import Any

from clickloop.errors import BadRecord

_MOST = 256  # records in a part, since each level of halving does the work again


def sift[R](
    work: Callable[[Any], Sequence[R]],
    records: Any,
    faults: tuple[type[Exception], ...] = (BadRecord,),
) -> Sequence[R | Exception]:
    """For each record, its result or its fault. Whatever fails is tried again in parts."""
    try:
        return work(records) if len(records) else []
    except faults as error:
        if len(records) == 1:
            return [error.with_traceback(None)]
    size = min(len(records) // 2, _MOST)
    parts = (records[start : start + size] for start in range(0, len(records), size))
    return [result for part in parts for result in sift(work, part, faults)]
