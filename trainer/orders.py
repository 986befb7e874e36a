"""Which model is champion, and what the user has ordered through `clickloop models`.

Replay writes the pointer and the user writes the orders, so neither can undo the other's write.
"""

from typing import Literal

import msgspec

from trainer.manifest import Manifest, split_name


class Rewind(msgspec.Struct):
    version: int  # that training goes back to
    skip: tuple[int, int] | None = None  # event times that are never to be learned


class Orders(msgspec.Struct):
    format: Literal[1]
    serial: int = 0  # counts them
    champion: str | None = None  # that the last one named
    pinned: bool = False
    rewinds: list[Rewind] = []

    def abandons(self, manifest: Manifest) -> bool:
        """Whether a rollback has since gone back to before it."""
        return any(r.version < manifest.version for r in self.rewinds[manifest.rewinds :])


class Pointer(msgspec.Struct):
    format: Literal[1]
    champion: str | None = None  # as in "dstn/42"
    predecessor: str | None = None
    judging: int | None = None
    pinned: bool = False
    obeyed: int = 0  # the serial of the last order
    canary: str | None = None  # a challenger that the server is to try on some users
    canary_until: int = 0  # wall-clock milliseconds, in case replay is not there to end it

    def crown(self, name: str) -> None:
        if name != self.champion:
            self.predecessor, self.champion = self.champion, name

    def obey(self, orders: Orders) -> None:
        if orders.serial > self.obeyed:
            # A verdict that was reached before the order must not undo it.
            self.obeyed, self.pinned, self.judging = orders.serial, orders.pinned, None
            self.canary = None
            if orders.champion:
                self.crown(orders.champion)

    def protected(self) -> set[int | None]:
        names = (self.champion, self.predecessor)
        return {self.judging, *(split_name(name)[1] for name in names if name)}
