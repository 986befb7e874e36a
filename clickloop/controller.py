"""Waits for the admin client's requests that go to the cluster's controller.

A broker names one of the brokers at random as the controller. If that one dies, the client waits
for it until the request times out, unless fresh metadata names another.
"""

import contextlib
import itertools
from collections.abc import Collection, Iterator
from concurrent.futures import Future, wait
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

_TICK = 0.05  # seconds
_TICKS = 20  # between two requests for metadata


def waiting(admin: AdminClient, answers: Collection[Future[Any]]) -> Iterator[None]:
    """Yields often, until all are done."""
    for tick in itertools.count(1):
        if not wait(answers, _TICK).not_done:
            return
        if tick % _TICKS == 0:
            with contextlib.suppress(KafkaException):
                admin.list_topics(timeout=_TICK * _TICKS)
        yield


def answered[K](admin: AdminClient, answers: dict[K, Future[Any]]) -> dict[K, Future[Any]]:
    for _ in waiting(admin, answers.values()):
        pass
    return answers
