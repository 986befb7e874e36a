"""Real Apache Kafka on loopback, in KRaft mode, fetched from Maven by name."""

import base64
import contextlib
import dataclasses
import logging
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from clickloop.config import Config
from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka
from clickloop.ports import free_port, port_is_free
from infra.process import Child

KAFKA_VERSION = "4.4.0"
JAVA_VERSION = 25
# The logger goes with the version of SLF4J that Kafka is built on.
_ARTIFACTS = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}+org.slf4j:slf4j-simple:1.7.36"
_START_TIMEOUT = 120.0

Settings = dict[str, str | int]

_ALONE: Settings = {
    "node.id": 1,
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
}

_log = logging.getLogger("clickloop")


class BrokerRunning(ClickloopError):
    """This folder's Kafka is up already."""


@contextlib.contextmanager
def local_broker(config: Config, port: int) -> Iterator[tuple[Child, str]]:
    """Runs Kafka on the data under `home`, with the topics made. Gives it and its address."""
    folder = (config.home / "kafka").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    address = f"127.0.0.1:{port}"
    with contextlib.ExitStack() as cleanup:
        try:
            cleanup.enter_context(filelock.FileLock(folder / "lock", blocking=False))
        except filelock.Timeout:
            raise BrokerRunning(f"a local Kafka is already running on {folder}") from None
        if not port_is_free(port):
            raise ClickloopError(f"port {port} is in use: choose another with --port")
        controller = f"127.0.0.1:{free_port()}"
        settings = _ALONE | {"controller.quorum.voters": f"1@{controller}"}
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        log = config.home / "logs/broker.log"
        broker = start_node(folder, log, cluster, address, controller, settings)
        cleanup.callback(broker.stop)
        wait_until_listening(broker, port)
        here = dataclasses.replace(
            config.kafka, brokers=address, client={}, oauth=None, create_topics=True
        )
        Kafka(dataclasses.replace(config, kafka=here)).ensure_topics()
        (folder / "address").write_text(address)
        cleanup.callback((folder / "address").unlink, missing_ok=True)
        yield broker, address


def start_node(
    folder: Path, log: Path, cluster: str, address: str, controller: str, settings: Settings
) -> Child:
    """A broker that is also a controller. Its data is formatted for `cluster` if it has none."""
    defaults: Settings = {
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}",
        "controller.listener.names": "CONTROLLER",
        "log.dirs": _escaped(str(folder / "data")),
    }
    settings = defaults | settings
    java, path = java_command(), folder / "server.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    if not (folder / "data" / "meta.properties").exists():
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", f"--config={path}"]
        result = subprocess.run([*java, *tool], capture_output=True, text=True, check=False)
        if result.returncode:
            raise ClickloopError(f"cannot format {folder}: {result.stdout}{result.stderr}")
    return Child("broker", [*java, "kafka.Kafka", str(path)], log)


def java_command() -> list[str]:
    import jgo
    from jgo.constants import default_jgo_cache
    from jgo.util.java import JavaLocator

    _log.info("starting Apache Kafka %s (downloaded on first use)", KAFKA_VERSION)
    try:
        with filelock.FileLock(default_jgo_cache() / "clickloop.lock"):  # jgo takes no lock
            jars = jgo.build(_ARTIFACTS).all_jars
            java = JavaLocator().locate(JAVA_VERSION)
    except Exception as error:  # jgo passes on whatever its HTTP, XML and file layers raise
        raise ClickloopError(
            f"cannot download Apache Kafka {KAFKA_VERSION}, or Java {JAVA_VERSION} to run it: "
            f"{error!r}\n"
            "To use a Kafka of your own, set kafka.brokers. "
            "`clickloop join LOGS` and `clickloop train LOGS` need no broker."
        ) from None
    return [
        str(java),
        "-Xmx1g",
        # On a shared machine, the optimising compiler and a parallel collector cost more CPU
        # than they save.
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Djava.net.preferIPv4Stack=true",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-cp",
        os.pathsep.join(map(str, jars)),
    ]


def _escaped(text: str) -> str:
    """Java reads a properties file as Latin-1, with UTF-16 escapes for anything else."""
    units = text.encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units) if not text.isascii() or "\\" in text else text


def wait_until_listening(broker: Child, port: int) -> None:
    deadline = time.monotonic() + _START_TIMEOUT
    while time.monotonic() < deadline:
        if not broker.running:
            raise broker.failure()
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise ClickloopError(f"Kafka did not start in {_START_TIMEOUT:.0f} s: see {broker.log}")
