"""OAuth tokens for Kafka, from the function that `kafka.oauth` names."""

import functools
import importlib
import inspect
import logging
import runpy
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from clickloop.errors import ClickloopError

_LONGEST_LIFE = 10 * 365 * 86_400  # seconds: an expiry beyond it is in milliseconds

_log = logging.getLogger("clickloop")


class Tokens:
    """A process's clients share a token for the first half of its life."""

    def __init__(self, name: str, argument: str) -> None:
        self._name = name
        function = _load(name)
        takes_argument = bool(inspect.signature(function).parameters)
        self._fetch = functools.partial(function, argument) if takes_argument else function
        self._lock = threading.Lock()
        self._renew_at = 0.0
        self.latest: tuple[Any, ...] = ()

    def current(self) -> tuple[Any, ...]:
        """The token and its expiry, and perhaps a principal and extensions."""
        with self._lock:
            if time.time() >= self._renew_at:
                try:
                    answer = self._fetch()
                except Exception as error:
                    raise _failure(self._name, error) from None
                self.latest = self._checked(answer)
                self._renew_at = (time.time() + self.latest[1]) / 2
            return self.latest

    def refresh(self, _: str | None) -> tuple[Any, ...]:
        """librdkafka calls this on a thread of its own, and again ten seconds after a failure."""
        try:
            return self.current()
        except ClickloopError as error:
            _log.warning("%s", error)
            raise

    def _checked(self, answer: object) -> tuple[Any, ...]:
        match answer:
            case (str(), int() | float() as expiry, *more) if len(more) <= 2:
                if 0 < expiry - time.time() < _LONGEST_LIFE:
                    return tuple(answer)
        raise ClickloopError(
            f"kafka.oauth: {self._name} must return (token, expiry), with the expiry in the "
            "future and in epoch seconds"
        )


@functools.cache
def tokens_from(name: str, argument: str) -> Tokens:
    return Tokens(name, argument)


def _load(name: str) -> Callable[..., object]:
    place, _, attribute = name.rpartition(":")
    try:
        is_file = place.endswith(".py")
        names = runpy.run_path(place) if is_file else vars(importlib.import_module(place))
    except (FileNotFoundError, ModuleNotFoundError) as error:
        raise ClickloopError(f"kafka.oauth: cannot load {place}: {error}") from None
    except Exception as error:
        raise _failure(name, error) from None
    function: Callable[..., object] | None = names.get(attribute)
    if not callable(function):
        raise ClickloopError(f"kafka.oauth: {place} has no function {attribute}")
    return function


def _failure(name: str, error: Exception) -> ClickloopError:
    """Leaves out the exception's text, which may quote a request with the client's secret."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return ClickloopError(
        f"kafka.oauth: {name} raised {type(error).__name__} at {frame.filename}:{frame.lineno}; "
        "call it yourself to see the message, which may hold a secret"
    )
