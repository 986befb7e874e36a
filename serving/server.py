"""One serving process: the endpoints on an event loop, and threads that keep them supplied."""

import asyncio
import contextlib
import gc
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable

import torch
import uvloop
from aiohttp import web

from clickloop.config import Config
from clickloop.errors import require
from serving import metrics
from serving.endpoints import Endpoints
from serving.histories import Histories
from serving.outbox import Outbox
from serving.page_scorer import compile_kernels
from serving.ranker import Ranker

_INTERVAL = 0.5  # seconds between two looks at the registry


def serve(config: Config, listener: socket.socket, started: Callable[[], None], wait: bool) -> None:
    """Until SIGINT or SIGTERM. Requests under way are answered, and their pages sent.

    One of several workers must `wait` for its histories, as `/ready` may be another's answer.
    """
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    sys.setswitchinterval(0.0005)  # what a request waits, while another thread loads a version
    outbox = Outbox(config)  # first, so that what a killed server left meets open windows
    compile_kernels(config)
    with contextlib.closing(Histories(config)) as histories:
        ranker, stop = Ranker(config, histories), threading.Event()
        metrics.in_use(ranker.swapper.roster)

        def swap() -> None:
            ranker.swapper.refresh()
            metrics.in_use(ranker.swapper.roster)

        endpoints = Endpoints(config, ranker, histories, outbox)
        gc.collect()
        gc.freeze()  # a full collection would otherwise go through all of PyTorch
        while wait and not histories.ready:
            time.sleep(0.05)
        try:
            uvloop.run(_run(endpoints, listener, started, [swap, outbox.tend], stop))
        finally:
            stop.set()
            unsent = outbox.close()
    require(
        not unsent,
        f"Kafka is away: {unsent:,} pages and clicks wait in {outbox.folder} for the next server",
    )


async def _run(
    endpoints: Endpoints,
    listener: socket.socket,
    started: Callable[[], None],
    chores: list[Callable[[], None]],
    stop: threading.Event,
) -> None:
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[BaseException | None] = loop.create_future()

    def end(error: BaseException | None = None) -> None:
        if not ended.done():
            ended.set_result(error)

    def repeat(chore: Callable[[], None]) -> None:
        try:
            while not stop.wait(_INTERVAL):
                chore()
        except Exception as error:  # better to be restarted than to serve on, never swapping
            if not stop.is_set():
                loop.call_soon_threadsafe(end, error)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, end)
    threads = [threading.Thread(target=repeat, args=[chore], daemon=True) for chore in chores]
    for thread in threads:
        thread.start()
    runner = web.AppRunner(endpoints.application(), access_log=None, shutdown_timeout=5)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=4096).start()
    started()
    error = await ended
    await runner.cleanup()
    stop.set()
    for thread in threads:
        thread.join(5)
    if error:
        raise error
