"""How far a long job has come: a bar on a terminal, and a line now and then anywhere else."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress

_LINE_INTERVAL = 5.0  # seconds

_log = logging.getLogger("clickloop")


@contextlib.contextmanager
def progress(label: str, total: int, hidden: bool = False) -> Iterator[Callable[[int], None]]:
    """Yields a function that is to be told how much of `total` is done."""
    console, hidden = Console(stderr=True), hidden or _log.level > logging.INFO
    if console.is_terminal:
        with Progress(
            console=console, transient=True, redirect_stdout=False, disable=hidden
        ) as bar:
            task = bar.add_task(label, total=total or None)
            yield lambda done: bar.update(task, completed=done)
        return
    told, before = time.monotonic(), 0

    def tell(done: int) -> None:
        nonlocal told, before
        if (now := time.monotonic()) - told >= _LINE_INTERVAL and before < done < total:
            left = (now - told) * (total - done) / (done - before)
            told, before = now, done
            _log.info("%s: %d%%, about %.0f s left", label, 100 * done / total, left)

    yield tell
