"""Fetches and builds the join's peers, and gives the commands that start them."""

import os
import subprocess
import sys
from pathlib import Path

import jgo

from infra.broker import KAFKA_VERSION

QUIX_VERSION = "3.28.2"

_PEERS = Path(__file__).parent / "peers"
_BUILD = Path(__file__).parents[1] / "build"
_JARS = (
    f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}+org.msgpack:msgpack-core:0.9.15"
    "+org.slf4j:slf4j-simple:1.7.36"
)


def quix() -> list[str]:
    """In a virtualenv of its own, since it pins another confluent-kafka."""
    python = _BUILD / "quix/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", _BUILD / "quix"], check=True)
    packages = [f"quixstreams=={QUIX_VERSION}", "msgspec"]
    subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True, stdout=sys.stderr)
    return [str(python), str(_PEERS / "quix_join.py")]


def kafka_streams() -> list[str]:
    """Needs a JDK of version 25 or later."""
    path = os.pathsep.join([str(_BUILD / "java"), *map(str, jgo.build(_JARS).all_jars)])
    compile_ = ["javac", "-cp", path, "-d", str(_BUILD / "java"), str(_PEERS / "StreamsJoin.java")]
    subprocess.run(compile_, check=True)
    options = ["-Xms3g", "-Xmx3g", "-XX:+UseParallelGC"]
    options += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return ["java", *options, "-cp", path, "StreamsJoin"]
