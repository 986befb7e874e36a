"""`serve`: the ranking server, as one process or as several on one port."""

import ipaddress
import logging
import os
import socket
import sys
import tempfile
import time
from argparse import Namespace
from dataclasses import replace

from prometheus_client.multiprocess import mark_process_dead

from clickloop.config import Config, ServeConfig
from clickloop.config_file import load_config
from clickloop.errors import ClickloopError, require
from clickloop.metrics import serve_metrics
from clickloop.signals import Signals
from infra.process import Child

_SHARED = "PROMETHEUS_MULTIPROC_DIR"
_WORKER = "_CLICKLOOP_SERVE_WORKER"  # set in the environment of each of several
_SOUND = 30.0  # seconds that a worker must have run for, to be started again if it dies

_log = logging.getLogger("clickloop")


def serve(arguments: Namespace) -> None:
    config = load_config()
    given = {key: getattr(arguments, key) for key in ("host", "port", "workers")}
    settings = replace(config.serve, **{k: v for k, v in given.items() if v is not None})
    config, one_of_several = replace(config, serve=settings), _WORKER in os.environ
    with _bind(settings, one_of_several) as listener:
        if settings.workers > 1 and not one_of_several:
            listener.close()  # it has shown that no other server has the port
            _supervise(config)
            return
        from serving import server  # only now, so that a mistake above is reported at once

        def started() -> None:
            if not one_of_several:
                serve_metrics(config, "server")
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            _log.info("serving at http://%s:%d (pid %d)", host, settings.port, os.getpid())

        server.serve(config, listener, started, one_of_several)


def _bind(settings: ServeConfig, shared: bool) -> socket.socket:
    place = f"{settings.host}:{settings.port}"
    try:
        family, *_, address = socket.getaddrinfo(
            settings.host or "0.0.0.0", settings.port, type=socket.SOCK_STREAM
        )[0]
        require(
            bool(settings.token) or settings.open or ipaddress.ip_address(address[0]).is_loopback,
            f"anyone who reaches {place} could read histories and log pages: set serve.token "
            "(CLICKLOOP_SERVE__TOKEN), or serve.open = true if the network itself is guarded",
        )
        listener = socket.socket(family)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise ClickloopError(
            f"cannot listen at {place} ({cause}): change --host or --port"
        ) from None
    return listener


def _supervise(config: Config) -> None:
    """The kernel spreads connections over the workers. This process sums their metrics."""
    settings, signals = config.serve, Signals()
    command = [sys.executable, "-P", "-m", "infra", "serve"]
    command += [f"--host={settings.host}", f"--port={settings.port}"]
    config.home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="metrics-", dir=config.home.absolute()) as folder:
        os.environ[_SHARED] = folder
        serve_metrics(config, "server")

        def start() -> tuple[Child, float]:
            return Child(
                "serving worker", command, None, os.environ | {_WORKER: "1"}
            ), time.monotonic()

        workers = [start() for _ in range(settings.workers)]
        try:
            while not signals.stop:
                time.sleep(0.1)
                for number, (child, started) in enumerate(workers):
                    if not child.running:
                        killed = child.process.returncode < 0
                        if not killed and time.monotonic() - started < _SOUND:
                            raise child.failure()
                        _log.warning("%s; starting another", child.failure())
                        mark_process_dead(child.process.pid, folder)
                        workers[number] = start()
        finally:
            for child, _ in workers:
                child.process.terminate()
            for child, _ in workers:
                child.stop()
    if failed := [child for child, _ in workers if child.process.returncode > 0]:
        raise failed[0].failure()
