"""Lets requests at the model one at a time, and turns away those that would wait too long."""

import asyncio
import time


class Overloaded(Exception):
    pass


class Turnstile:
    """The event loop runs between any two turns, so requests queue here and not in the sockets."""

    def __init__(self, patience: float) -> None:
        """In seconds."""
        self._patience = patience
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._usual = 0.001  # seconds that a turn takes
        self._started = 0.0

    async def __aenter__(self) -> None:
        if self._waiting * self._usual > self._patience:
            raise Overloaded
        self._waiting += 1
        arrived = time.monotonic()
        try:
            await self._turn.acquire()
        except BaseException:
            self._waiting -= 1
            raise
        try:
            await asyncio.sleep(0)  # the others that have come take their places
            self._started = time.monotonic()
            if self._waiting > 1 and self._started - arrived > 2 * self._patience:
                raise Overloaded  # those ahead took longer than is usual
        except BaseException:
            self._leave()
            raise

    async def __aexit__(self, *_: object) -> None:
        # One turn that the machine held up must not have the next hundred refused.
        taken = min(time.monotonic() - self._started, 4 * self._usual)
        self._usual += 0.05 * (taken - self._usual)
        self._leave()

    def _leave(self) -> None:
        self._waiting -= 1
        self._turn.release()
