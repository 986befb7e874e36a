"""Lets requests at the model in turns, and turns away those that would wait too long.

Requests that are waiting together share a turn, in which the model is run once for all of them.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from serving.job import Job, score_together

_CANDIDATES = 300  # in a turn, about: more would only keep the first waiting


_log = logging.getLogger("clickloop")


class Overloaded(Exception):
    pass


class _Waiting(NamedTuple):
    arrived: float
    begin: Callable[[], Job[Any]]
    answer: asyncio.Future[Any]


class Turnstile:
    """The event loop runs between any two turns, so requests queue here and not in the sockets."""

    def __init__(self, patience: float) -> None:
        """In seconds."""
        self._patience = patience
        self._queue: deque[_Waiting] = deque()
        self._usual = 0.001  # seconds that a request takes

    def enter[T](self, begin: Callable[[], Job[T]]) -> asyncio.Future[T]:
        """`begin` is called in the request's turn. What it or its job raises goes to the future."""
        if len(self._queue) * self._usual > self._patience:
            raise Overloaded
        loop = asyncio.get_running_loop()
        if not self._queue:
            loop.call_soon(self._turn)
        self._queue.append(_Waiting(time.monotonic(), begin, answer := loop.create_future()))
        return answer

    def _turn(self) -> None:
        queue, started = self._queue, time.monotonic()
        jobs: list[tuple[Job[Any], asyncio.Future[Any]]] = []
        size = 0
        while queue and size < _CANDIDATES:
            arrived, begin, answer = queue.popleft()
            try:
                if started - arrived > 2 * self._patience + 0.05:  # those ahead were unusually slow
                    raise Overloaded
                jobs.append((job := begin(), answer))
                size += 1 + job.size
            except Exception as error:
                _settle(answer.set_exception, answer, error)
        for (job, answer), passes in zip(jobs, _scored([job for job, _ in jobs]), strict=True):
            try:
                _settle(answer.set_result, answer, job.finish(passes) if passes else job.run())
            except Exception as error:
                _settle(answer.set_exception, answer, error)
        if jobs:  # one turn that the machine held up must not have the next hundred refused
            taken = min((time.monotonic() - started) / len(jobs), 4 * self._usual)
            self._usual += 0.1 * (taken - self._usual)
        if queue:
            asyncio.get_running_loop().call_soon(self._turn)


def _scored(jobs: list[Job[Any]]) -> list[Any]:
    """If they cannot be scored together, each is run alone, and only the one at fault fails."""
    try:
        return score_together(jobs)
    except Exception as error:
        _log.warning("requests could not be scored together: %r", error)
        return [None] * len(jobs)


def _settle(how: Callable[[Any], None], answer: asyncio.Future[Any], value: Any) -> None:
    if not answer.cancelled():
        how(value)
