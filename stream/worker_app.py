"""The Faust app. Faust runs the agents, timer, web view and lifecycle; `Worker` moves the records.

Faust's own transport and tables stay off, since its exactly-once mode lets outputs and local state
escape the transaction. docs/architecture.md has the details.
"""

import asyncio
import gc
import logging
import os
import sys
from collections.abc import AsyncIterable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import faust
import mode
import prometheus_client
from confluent_kafka import KafkaException
from faust.app.base import BootStrategy

from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from clickloop.metrics import metrics_registry
from clickloop.ports import free_port
from clickloop.targets import list_target, target_file
from stream.follower import Follower
from stream.worker import Batch, Worker

try:
    config = load_config()
    config.home.mkdir(parents=True, exist_ok=True)
except (ClickloopError, OSError) as error:
    sys.exit(f"clickloop: {error}")


def _fail(error: BaseException) -> NoReturn:
    """Ends the process. Faust would restart an agent, and carry on without the batch it lost."""
    if isinstance(error, KafkaException):
        error = ClickloopError(f"Kafka failed: {error.args[0].str()}")
    if isinstance(error, ClickloopError):
        print(f"clickloop: {error}", file=sys.__stderr__, flush=True)
    else:
        logging.getLogger("clickloop").critical("the worker failed", exc_info=error)
    try:
        target_file(config, os.getpid()).unlink(missing_ok=True)
        _pump.abandon()
    finally:
        os._exit(1)


class _WithoutKafka(BootStrategy):
    enable_kafka = False


class _App(faust.App):
    BootStrategy = _WithoutKafka

    async def _on_agent_error(self, agent: object, exc: BaseException) -> None:
        _fail(exc)

    async def _wait_for_table_recovery_completed(self) -> bool:
        self.flow_control.resume()  # Faust would do so after recovering its tables
        return False


app = _App(
    f"{config.kafka.prefix}-join",
    broker="confluent://",
    datadir=str(config.home / "faust"),
    web_bind=config.metrics.host,
    web_host=config.metrics.host,
    web_port=config.metrics.port or free_port(),
)
batches = app.channel(maxsize=1)


class _Pump(mode.Service):
    """Polls batches into the channel. The worker's blocking calls take turns on one thread."""

    worker: Worker

    def __init__(self) -> None:
        super().__init__()
        self._thread = ThreadPoolExecutor(1, "join")

    async def call[T](self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work, *arguments))
        except Exception as error:
            _fail(error)

    def abandon(self) -> None:
        """Aborts the open transaction and hands the partitions back, if that can be done soon."""
        if hasattr(self, "worker"):
            self._thread.submit(self.worker.close).result(timeout=10)

    async def on_start(self) -> None:
        self.worker = await self.call(Worker, config)
        if app.conf.web_enabled:
            list_target(config, "worker", app.conf.web_bind, app.conf.web_port)
        # The join's objects form no cycles, and tracing them again and again is costly.
        gc.freeze()
        gc.set_threshold(1_000_000, 20, 1000)

    @mode.Service.task
    async def _poll(self) -> None:
        while not self.should_stop:
            batch = await self.call(self.worker.poll, 0.1)
            if batch.runs:
                await batches.put(batch)  # type: ignore[arg-type]

    @mode.Service.task
    async def _commit(self) -> None:
        while not self.should_stop:
            await self.call(self.worker.commit)
            await self.sleep(self.worker.commit_interval)

    async def on_stop(self) -> None:
        await self.call(self.worker.commit)
        await self.call(self.worker.close)


_pump = _Pump()
app.service(_pump)  # type: ignore[arg-type]


@app.agent(batches)
async def join(stream: AsyncIterable[Batch]) -> None:
    """Keeps each user's history, and labels each page with its clicks."""
    async for batch in stream:
        await _pump.call(_pump.worker.process, batch)


@app.page("/metrics")
async def metrics(view: Any, _: object) -> Any:
    return view.bytes(
        prometheus_client.generate_latest(metrics_registry(config)), content_type="text/plain"
    )


def follow_examples(name: str) -> Any:
    """A channel of committed `Page` records for an agent of your own, each at least once.

    Workers that use one `name` share the pages, and take up where they left off.
    """
    channel: Any = app.channel(maxsize=1)

    @app.task
    async def follow() -> None:
        try:
            follower = await asyncio.to_thread(Follower, config, name)
            while not app.should_stop:
                pages: list[Any] = await asyncio.to_thread(follower.next_pages)
                # Faust skips a None. Once the channel has room for the second, the agent has come
                # back for the first, so it has finished with the last page.
                for value in (*pages, None, None):
                    await channel.put(value)
        except Exception as error:
            _fail(error)

    return channel
