"""Waits for the admin client's requests that go to the cluster's controller.

A broker names one of the brokers at random as the controller. If that one dies, the client waits
for it until the request times out, unless fresh metadata names another.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, wait
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

_TICK = 0.05  # seconds
_TICKS = 20  # between two requests for metadata
_PATIENCE = 10.0  # seconds, with requests that are cut off


def waiting(admin: AdminClient, answers: Collection[Future[Any]]) -> Iterator[None]:
    """Yields often, until all are done."""
    for tick in itertools.count(1):
        if not wait(answers, _TICK).not_done:
            return
        if tick % _TICKS == 0:
            with contextlib.suppress(KafkaException):
                admin.list_topics(timeout=_TICK * _TICKS)
        yield


def uncut[T](ask: Callable[[], T]) -> T:
    """Asks again if the broker dies with the request in hand, which the client does not."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return ask()
        except KafkaException as error:
            if not _is_cut(error) or time.monotonic() > deadline:
                raise
            time.sleep(_TICK)


def answered[K](
    admin: AdminClient, ask: Callable[[], dict[K, Future[Any]]]
) -> dict[K, Future[Any]]:
    """Makes a request, and returns its answers once all are done."""

    def attempt() -> dict[K, Future[Any]]:
        answers = ask()
        for _ in waiting(admin, answers.values()):
            pass
        for answer in answers.values():
            if _is_cut(answer.exception()):
                answer.result()
        return answers

    return uncut(attempt)


def _is_cut(error: BaseException | None) -> bool:
    return isinstance(error, KafkaException) and error.args[0].code() == KafkaError._TRANSPORT
