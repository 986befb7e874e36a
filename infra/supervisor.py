"""Runs the services as child processes, and ends them in order."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from clickloop.config import Config
from clickloop.kafka import Kafka
from clickloop.signals import Signals
from clickloop.targets import target_file
from infra.display import Display
from infra.process import Child
from infra.scrape import Scrape, scrape

PYTHON = (sys.executable, "-P", "-m")  # -P: the user's folder must not shadow ours
_CLICKLOOP = (*PYTHON, "infra")
SERVICES: dict[str, Sequence[str]] = {
    "worker": (*PYTHON, "faust", "-A", "stream", "worker", "-l", "warn"),
    "trainer": (*_CLICKLOOP, "train"),
    "replay": (*_CLICKLOOP, "replay"),
    "server": (*_CLICKLOOP, "serve"),
}
_INTERVAL = 0.4  # seconds


class Interrupted(Exception):
    """The user asked for a stop."""


class Supervisor:
    """Every wait raises if a child fails. Closing `cleanup` then stops all the others."""

    def __init__(
        self,
        config: Config,
        environ: Mapping[str, str],
        signals: Signals,
        display: Display,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._config = config
        self._environ = environ
        self._signals = signals
        self._display = display
        self._cleanup = cleanup
        self._watched: dict[str, Child] = {}
        self._ending: set[str] = set()  # those that may now exit, if they do so with 0
        self._scrapes: dict[str, Scrape | None] = {}

    def watch(self, child: Child) -> None:
        self._watched[child.name] = child

    def start_services(self, services: Mapping[str, Sequence[str]]) -> None:
        """With a fixed `metrics.port`, the services take it and those after it."""
        self._scrapes = dict.fromkeys(services)
        port = self._config.metrics.port
        for offset, (name, command) in enumerate(services.items()):
            self._start(name, command, CLICKLOOP_METRICS__PORT=str(port and port + offset))

    def run_forever(self) -> None:
        self._wait("running; Ctrl-C stops", lambda: False)

    def wait_for_services(self) -> None:
        self._wait("starting", lambda: all(self._scrapes.values()))

    def feed(self, arguments: Sequence[str], stage: str = "feeding") -> None:
        """Runs a `clickloop` command that sends a finite feed."""
        self._start("feed", [*_CLICKLOOP, *arguments])
        self._end("feed", stage, None)

    def end_server(self) -> None:
        self._end("server", "logging the last pages", signal.SIGTERM)

    def drain(self) -> None:
        """Lets each service finish what the one before it has left."""
        kafka = Kafka(self._config)
        ends = kafka.ends(kafka.places(*kafka.inputs))
        self.wait_for_services()
        self._wait("joining the rest", lambda: not any(kafka.unjoined(ends).values()))
        now = time.time()  # a large batch's pages can take several commits
        self._wait("joining the rest", lambda: self._worker_success() > now)
        self._end("worker", "joining the rest", signal.SIGTERM)
        self._end("trainer", "learning the rest", signal.SIGUSR1)
        self._end("replay", "judging the rest", signal.SIGUSR1)

    def warnings(self) -> list[str]:
        """The last few that the services have logged."""
        return [
            f"{name}: {line.removeprefix('warning: ')}"
            for name in self._scrapes
            for line in self._watched[name].last_lines(200)
            if line.startswith("warning: ")
        ][-5:]

    def _worker_success(self) -> float:
        worker = self._scrapes["worker"]
        return worker.total("join_last_success_timestamp_seconds") if worker else 0

    def _start(self, name: str, command: Sequence[str], **settings: str) -> None:
        log = self._config.home / "logs" / f"{name}.log"
        child = Child(name, command, log, {**self._environ, **settings})
        self._cleanup.callback(target_file(self._config, child.process.pid).unlink, missing_ok=True)
        self._cleanup.callback(child.stop)
        self.watch(child)

    def _end(self, name: str, stage: str, request: signal.Signals | None) -> None:
        child = self._watched[name]
        self._ending.add(name)
        if request:
            os.kill(child.process.pid, request)
        self._wait(stage, lambda: not child.running)

    def _wait(self, stage: str, done: Callable[[], bool]) -> None:
        while True:
            finished = done()
            for name, child in self._watched.items():
                if not child.running and (name not in self._ending or child.process.returncode):
                    raise child.failure()
            if finished:
                return
            if self._signals.stop:
                raise Interrupted
            for name, last in self._scrapes.items():
                self._scrapes[name] = scrape(self._config, self._watched[name].process.pid) or last
            self._display.update(stage, self._scrapes)
            time.sleep(_INTERVAL)
