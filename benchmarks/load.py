"""HTTP load at a fixed arrival rate, from one thread that does next to nothing else."""

import re
import select
import socket
import time
from collections import Counter, deque
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

_LENGTH = re.compile(rb"(?i)content-length: (\d+)")


class Load(NamedTuple):
    seconds: float
    statuses: Counter[int]
    latencies: np.ndarray  # of the 200s, in ms, from when each was due

    @property
    def rate(self) -> float:
        return self.statuses[200] / self.seconds


def offer(
    port: int,
    path: str,
    bodies: Sequence[bytes],
    rate: float,
    seconds: float,
    connections: int,
    headers: dict[str, str] | None = None,
) -> Load:
    """A request that finds every connection busy waits for one, and the wait counts."""
    given = {"Host": "x", "Content-Type": "application/json"} | (headers or {})
    head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in given.items())
    requests = cycle([f"{head}Content-Length: {len(b)}\r\n\r\n".encode() + b for b in bodies])
    idle = deque(socket.create_connection(("127.0.0.1", port)) for _ in range(connections))
    for connection in idle:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    busy: dict[socket.socket, tuple[float, bytearray]] = {}
    statuses, latencies = Counter(), []
    due = started = now = time.perf_counter()
    while (sending := now < started + seconds) or busy:
        while sending and idle and due <= now:
            busy[connection := idle.popleft()] = due, bytearray()
            connection.sendall(next(requests))
            due += 1 / rate
        wait = max(0, due - time.perf_counter()) if sending and idle else 1
        for connection in select.select(busy, [], [], wait)[0]:
            asked, data = busy[connection]
            if not (more := connection.recv(2**16)):
                raise ConnectionError("the server closed a connection")
            data += more
            end = data.find(b"\r\n\r\n")
            if end > 0 and len(data) >= end + 4 + int(_LENGTH.search(data)[1]):
                statuses[status := int(data[9:12])] += 1
                latencies += [time.perf_counter() - asked] * (status == 200)
                del busy[connection]
                idle.append(connection)
        now = time.perf_counter()
    for connection in idle:
        connection.close()
    return Load(now - started, statuses, 1000 * np.array(latencies))
