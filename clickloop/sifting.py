"""Work in bulk on records of which a few may be bad."""

from collections.abc import Callable, Sequence
from typing import Any

from clickloop.errors import BadRecord


def sift[R](
    work: Callable[[Any], Sequence[R]],
    records: Any,
    faults: tuple[type[Exception], ...] = (BadRecord,),
) -> Sequence[R | Exception]:
    """For each record, its result or its fault. Whatever fails is tried again in halves."""
    try:
        return work(records) if len(records) else []
    except faults as error:
        if not (half := len(records) // 2):
            return [error.with_traceback(None)]
    return [*sift(work, records[:half], faults), *sift(work, records[half:], faults)]
