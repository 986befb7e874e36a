"""Child processes that never outlive their parent."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from clickloop.errors import ClickloopError

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _die_with_parent() -> None:
    if _prctl is not None:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Child:
    """A process in a session of its own, so that Ctrl-C reaches only the parent."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log: Path | None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        """With no `log`, it writes where its parent does."""
        self.name = name
        self.log = log
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") if log else contextlib.nullcontext() as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def last_lines(self, count: int) -> list[str]:
        assert self.log
        with self.log.open(errors="replace") as lines:
            return [line.rstrip() for line in deque(lines, count)]

    def failure(self) -> ClickloopError:
        code = self.process.wait()
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        if not self.log:
            return ClickloopError(f"the {self.name} {how}")
        tail = self.last_lines(8)
        return ClickloopError("\n  ".join([f"the {self.name} {how}. {self.log} ends:", *tail]))

    def stop(self, patience: float = 30.0) -> None:
        """Asks it to end, and kills it if it is slow or the wait is interrupted."""
        try:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
        finally:
            if self.running:
                os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()
