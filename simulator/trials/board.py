"""How replay consumers share a trial's scoring by partition, through the registry.

shares/volunteer.json            a consumer has offered to help since the last trial
shares/call.json                 the trial in hand
shares/trials/ID/claims/3        someone is scoring partition 3
shares/trials/ID/scores/3        its scores

Nothing here can change a verdict: the decider works out any score that it has not been given.
"""

import contextlib
import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import msgspec

from clickloop.errors import ClickloopError
from clickloop.reader import Place
from clickloop.records import Auction, unreadable
from simulator.memo import Memo
from simulator.trials import metrics
from simulator.trials.trial import Trial
from trainer.folder import Folder

_VOLUNTEER, _CALL, _TRIALS = "shares/volunteer.json", "shares/call.json", "shares/trials"
_SLOWER = 2.0  # times the decider's own pace, past which a helper is not waited for
_SLACK = 2.0  # seconds beyond that
_POLL = 0.05

_log = logging.getLogger("clickloop")


class Call(msgspec.Struct):
    format: Literal[2]
    id: str
    challenger: int
    champion: str | None
    places: list[Place]  # of each auction, in the trial's order

    def shares(self, auctions: Sequence[Auction]) -> dict[int, list[Auction]]:
        """By partition, largest first."""
        shares: dict[int, list[Auction]] = {}
        for (partition, *_), auction in zip(self.places, auctions, strict=True):
            shares.setdefault(partition, []).append(auction)
        return dict(sorted(shares.items(), key=lambda share: -len(share[1])))


class _Scores(msgspec.Struct):
    format: Literal[1]
    memos: dict[str, Memo]


class Board:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def volunteer(self) -> None:
        if self._folder.read(_VOLUNTEER) is None:
            self._folder.write(_VOLUNTEER, b'{"format": 1}')

    def take_volunteer(self) -> bool:
        """A living helper offers again at once, and a dead one is counted on for one trial."""
        if offered := self._folder.read(_VOLUNTEER) is not None:
            self._folder.delete(_VOLUNTEER)
        return offered

    def post(self, call: Call) -> None:
        self._folder.write(_CALL, msgspec.json.encode(call))

    def call(self) -> Call | None:
        return self._read(_CALL, msgspec.json.Decoder(Call).decode)

    def stands(self, call: Call) -> bool:
        """Without reading it again: the decider claims before it posts, and clears up after."""
        return bool(self._folder.numbers(f"{_TRIALS}/{call.id}/claims"))

    def claim(self, call: Call, partition: int) -> bool:
        path = f"{_TRIALS}/{call.id}/claims/{partition}"
        if not self._folder.local:
            return self._folder.create(path, b"")
        with contextlib.suppress(OSError):  # there, `create` counts on a lock, and `mkdir` does not
            (self._folder.local / path).mkdir(parents=True)
            return True
        return False

    def deliver(self, call: Call, partition: int, memos: dict[str, Memo]) -> None:
        data = msgspec.msgpack.encode(_Scores(1, memos))
        self._folder.write(f"{_TRIALS}/{call.id}/scores/{partition}", data)

    def delivered(self, call: Call) -> set[int]:
        return set(self._folder.numbers(f"{_TRIALS}/{call.id}/scores"))

    def scores(self, call: Call, partition: int) -> dict[str, Memo]:
        path = f"{_TRIALS}/{call.id}/scores/{partition}"
        scores = self._read(path, msgspec.msgpack.Decoder(_Scores).decode)
        return scores.memos if scores else {}

    def clear(self, call: Call | None = None) -> None:
        """Of one trial's files, or else of the call and every trial's."""
        for path in [f"{_TRIALS}/{call.id}"] if call else [_CALL, _TRIALS]:
            with contextlib.suppress(ClickloopError):  # the next trial clears what is left
                self._folder.delete(path)

    def _read[T](self, path: str, decode: Callable[[bytes], T]) -> T | None:
        try:
            return None if (data := self._folder.read(path)) is None else decode(data)
        except msgspec.DecodeError as error:
            raise unreadable(f"{self._folder.url}/{path}", error) from None


@contextlib.contextmanager
def shared(
    board: Board,
    trial: Trial,
    auctions: Sequence[Auction],
    places: list[Place],
    wanted: Callable[[], bool],
) -> Iterator[None]:
    """Helpers score while the block runs. After it, the decider takes its share and collects."""
    call = Call(2, uuid.uuid4().hex, trial.manifests[0].version, trial.champion, places)
    if len({partition for partition, *_ in places}) < 2 or not board.take_volunteer():
        yield
        return
    scorer, shares = trial.partition_scorer(auctions), call.shares(auctions)
    own = list(shares)[-1]  # kept back, since the decider's pace tells it how long to wait
    try:
        board.claim(call, own)
        board.post(call)
        yield
        started, done, theirs = time.monotonic(), 0, set()
        for partition, share in reversed(shares.items()):
            if not wanted():
                return
            if partition == own or board.claim(call, partition):
                trial.receive(scorer.score(share, wanted))
                metrics.PARTITIONS.labels("scored").inc()
                done += len(share)
            else:
                theirs.add(partition)
        pace = (time.monotonic() - started) / done
        patience = _SLACK + _SLOWER * pace * max((len(shares[p]) for p in theirs), default=0)
        _collect(board, call, trial, theirs, time.monotonic() + patience, wanted)
    finally:
        board.clear()


def _collect(
    board: Board,
    call: Call,
    trial: Trial,
    partitions: set[int],
    deadline: float,
    wanted: Callable[[], bool],
) -> None:
    while partitions and wanted():
        for partition in partitions & board.delivered(call):
            partitions.remove(partition)
            try:
                trial.receive(board.scores(call, partition))
                metrics.PARTITIONS.labels("received").inc()
            except ClickloopError as error:
                _log.warning("scoring partition %s here instead: %s", partition, error)
        if partitions and time.monotonic() > deadline:
            metrics.PARTITIONS.labels("overdue").inc(len(partitions))
            _log.warning("no helper delivered partitions %s: scoring them here", sorted(partitions))
            return
        time.sleep(_POLL * bool(partitions))
