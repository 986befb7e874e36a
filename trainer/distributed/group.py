"""Several ranks on `torch.distributed`: Gloo for tensors on the CPU, and NCCL for those on GPUs."""

import contextlib
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from clickloop.config import TrainConfig
from clickloop.errors import ClickloopError, require
from clickloop.records import encode
from trainer.distributed.ranks import Ranks
from trainer.steps import choose_device


class Group(Ranks):
    """Values travel as MessagePack, since PyTorch's own calls for objects would unpickle them."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self._group = group
        self.rank, self.size = group.rank(), group.size()

    def gather[T](self, value: T, kind: Any) -> list[T]:
        data = encode(value)
        lengths = [int(length) for length in self.stack(torch.tensor([len(data)]))]
        parts = zip(self.stack(_padded(data, max(lengths))), lengths, strict=True)
        return [
            value if rank == self.rank else _decode(part[:length], kind)
            for rank, (part, length) in enumerate(parts)
        ]

    def from_first[T](self, make: Callable[[], T], kind: Any) -> T:
        data = encode(make()) if self.first else b""
        padded = _padded(data, int(self.sum(torch.tensor([len(data)]))))
        with self._in_touch():
            dist.broadcast(padded, group=self._group, group_src=0)
        value: T = _decode(padded, kind)
        return value

    def any(self, *flags: bool) -> list[bool]:
        return torch.stack(self.stack(torch.tensor(flags))).any(0).tolist()

    def sum(self, tensor: Tensor) -> Tensor:
        with self._in_touch():
            dist.all_reduce(tensor, group=self._group)
        return tensor

    def stack(self, tensor: Tensor) -> list[Tensor]:
        tensors = [torch.empty_like(tensor) for _ in range(self.size)]
        with self._in_touch():
            dist.all_gather(tensors, tensor, group=self._group)
        return tensors

    @contextlib.contextmanager
    def _in_touch(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise ClickloopError(
                f"rank {self.rank} lost touch with another ({_gist(error)}): "
                "start them all again, and they resume from the last version"
            ) from None


@contextlib.contextmanager
def joined(config: TrainConfig) -> Iterator[Group]:
    backend, local_rank = "gloo", int(os.environ.get("LOCAL_RANK", "0"))
    if choose_device(config).type == "cuda":
        require(
            local_rank < torch.cuda.device_count(),
            f"local rank {local_rank} has no GPU: "
            'lower --nproc-per-node, or set train.device = "cpu"',
        )
        torch.cuda.set_device(local_rank)
        backend = "cpu:gloo,cuda:nccl"
    if os.environ.get("LOCAL_WORLD_SIZE") == os.environ["WORLD_SIZE"]:  # all on this machine
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))  # loopback
    try:
        store, rank, size = next(rendezvous("env://"))
        store = PrefixStore(_attempt(store, rank, size), store)
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
    except (RuntimeError, ValueError) as error:
        raise ClickloopError(
            f"rank {os.environ['RANK']} cannot join the others ({_gist(error)}): "
            "start them with `torchrun --no-python clickloop train`, or unset RANK"
        ) from None
    try:
        assert dist.group.WORLD is not None
        yield Group(dist.group.WORLD)
    finally:
        dist.destroy_process_group()


def _attempt(store: Store, rank: int, size: int) -> str:
    """A new name that all agree on, to keep their addresses under.

    torchrun's store outlives a restart, and would give out the addresses of dead ranks. Its count
    of restarts will not do, as each machine has its own.
    """
    own = uuid.uuid4().hex
    if rank:
        store.set(f"asks/{rank}", own)
        name = store.get(f"answers/{own}").decode()
        store.set(f"{name}/heard/{rank}", "yes")
        return name
    for other in range(1, size):
        while not store.check([f"{own}/heard/{other}"]):
            store.set(f"answers/{store.get(f'asks/{other}').decode()}", own)
            time.sleep(0.01)
    return own


def _padded(data: bytes, length: int) -> Tensor:
    padded = np.zeros(length, np.uint8)
    padded[: len(data)] = np.frombuffer(data, np.uint8)
    return torch.from_numpy(padded)


def _decode(data: Tensor, kind: Any) -> Any:
    return msgspec.msgpack.decode(data.numpy().data, type=kind)


def _gist(error: Exception) -> str:
    """Without the place in Gloo's source, or the advice that follows."""
    return str(error).partition("\n")[0].split("] ", 1)[-1].partition(". ")[0]
