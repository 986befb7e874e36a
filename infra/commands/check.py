"""`check`: the topics and permissions that clickloop needs, and what is wrong with those it has."""

from argparse import Namespace
from typing import Any

from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka
from infra.inspection import Inspection, inspect
from infra.output import print_json, printable, show, table

_GRANTED = {True: "yes", False: "no", None: "unknown"}


def check(arguments: Namespace) -> None:
    config = load_config()
    kafka = Kafka(config)
    found = inspect(config, kafka)
    topics = [
        _topic(found, name) for name in dict.fromkeys([*config.adapter.topics, *found.shapes])
    ]
    permissions = [p._asdict() | {"granted": found.granted.get(p)} for p in found.permissions]
    if arguments.json:
        print_json(
            {
                "brokers": kafka.brokers,
                "ok": not found.faults,
                "topics": topics,
                "permissions": permissions,
                "faults": found.faults,
                "notes": found.notes,
            }
        )
    else:
        _show(topics, permissions)
        show(*found.notes, *(printable(f"Fault: {fault}") for fault in found.faults))
        if not found.faults:
            show(f"No fault was found at {kafka.brokers}.")
    if count := len(found.faults):
        raise ClickloopError(f"{count} fault{'s' * (count > 1)} at {kafka.brokers}")


def _topic(found: Inspection, name: str) -> dict[str, Any]:
    """Another team's topic may have any shape."""
    shape = found.shapes.get(name)
    return {
        "name": name,
        "state": found.states.get(name, "unknown"),
        "partitions": shape.partitions if shape else None,
        "settings": shape.settings if shape else {},
    }


def _show(topics: list[dict[str, Any]], permissions: list[dict[str, Any]]) -> None:
    topic_rows = [
        [
            topic["name"],
            topic["state"],
            str(topic["partitions"] or "any"),
            " ".join(f"{key}={value}" for key, value in topic["settings"].items()),
        ]
        for topic in topics
    ]
    permission_rows = [
        [p["resource"], p["name"], p["operation"], _GRANTED[p["granted"]], ", ".join(p["services"])]
        for p in permissions
    ]
    show(
        table(["Topic", "State", ">Partitions", "Settings to make it with"], topic_rows),
        "",
        table(["Resource", "Name", "Operation", "Granted", "Needed by"], permission_rows),
        "",
    )
