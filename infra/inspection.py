"""Compares a cluster with what clickloop needs of it. It makes no topic and joins no group."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource

from clickloop.config import Config
from clickloop.controller import answered
from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka
from clickloop.permissions import OWN_AGENTS, Permission, permissions
from clickloop.topics import Shape, topic_shapes
from infra.topic_faults import shape_faults, source_faults
from stream.adapter.sample import mapping_fault
from stream.adapter.start import source_fault
from stream.transactions import transactional_producer


@dataclass
class Inspection:
    shapes: dict[str, Shape]
    permissions: list[Permission]
    states: dict[str, str] = field(default_factory=dict)  # of topics: present, missing or hidden
    granted: dict[Permission, bool] = field(default_factory=dict)  # those that could be tried
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def inspect(config: Config, kafka: Kafka) -> Inspection:
    """If the cluster cannot be reached, that is the one fault, and the needs are still listed."""
    found = Inspection(topic_shapes(config, {}), permissions(config, kafka))
    try:
        _Inspector(config, kafka, found).run()
    except ClickloopError as error:
        found.faults.append(str(error))
    return found


class _Inspector:
    def __init__(self, config: Config, kafka: Kafka, found: Inspection) -> None:
        self._config, self._kafka, self._found = config, kafka, found
        self._counts = kafka.partition_counts()
        self._operations: dict[tuple[str, str], set[str] | None] = {}  # None if it cannot be told
        self._unread: list[str] = []  # topics whose settings are hidden

    def run(self) -> None:
        found, sources = self._found, self._config.adapter.topics
        found.shapes = topic_shapes(self._config, self._counts)
        for topic in dict.fromkeys([*sources, *found.shapes]):
            self._topic(topic)
        missing = {t: shape for t, shape in found.shapes.items() if found.states[t] != "present"}
        refused = self._kafka.refusals(missing, rehearse=True) if missing else {}
        for topic, reason in refused.items():
            self._fault(topic, [f"it is {found.states[topic]}, and {reason}"])
        if len(missing) > len(refused):
            found.notes.append("The first service to start will make the missing topics.")
        if self._unread:
            found.notes.append(
                f"Without DescribeConfigs, these were not checked: {', '.join(self._unread)}."
            )
        for permission in found.permissions:
            self._permission(permission)
        for kind, topic in enumerate(sources):
            reads = [p for p in found.permissions if p.name in (topic, self._kafka.reader_group)]
            fault = source_fault(self._config, topic, self._counts)
            if not fault and all(found.granted.get(permission, True) for permission in reads):
                fault = mapping_fault(self._config, self._kafka, kind)
            self._fault(topic, [fault] if fault else [])

    def _fault(self, topic: str, faults: Iterable[str]) -> None:
        self._found.faults += [f"topic {topic}: {fault}" for fault in faults]

    def _topic(self, topic: str) -> None:
        admin, found = self._kafka.admin, self._found
        answer = self._kafka.describe_topic(topic, allowed=True)
        failure: Any = answer.exception()
        if failure and failure.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            found.states[topic], self._operations["topic", topic] = "missing", None
            return
        description = _unless_refused(answer.result)
        found.states[topic] = "present" if description else "hidden"
        self._operations["topic", topic] = _operations(description)
        if not description:
            return
        resources = [ConfigResource("topic", topic)]
        (answer,) = answered(admin, lambda: admin.describe_configs(resources)).values()
        entries = _unless_refused(answer.result) or {}
        settings = {key: entry.value for key, entry in entries.items() if entry.value is not None}
        self._unread += [topic] * (not settings)
        if topic in found.shapes:
            count, replicas = len(description.partitions), len(description.partitions[0].replicas)
            self._fault(topic, shape_faults(found.shapes[topic], count, replicas, settings))
        else:
            self._fault(topic, source_faults(settings, self._config.join.outage))

    def _permission(self, permission: Permission) -> None:
        resource, name, operation, services = permission
        if (resource, name) not in self._operations:
            ask = self._group if resource == "group" else self._transactional_id
            self._operations[resource, name] = ask(name.replace("*", "check"))
        if (allowed := self._operations[resource, name]) is None:
            return
        self._found.granted[permission] = granted = operation.upper() in allowed
        hidden = resource == "topic" and self._found.states[name] == "hidden"  # said already
        if not (granted or hidden or services == (OWN_AGENTS,)):
            self._found.faults.append(
                f"{resource} {name}: {operation} is not allowed; grant it for {', '.join(services)}"
            )

    def _group(self, name: str) -> set[str] | None:
        return _operations(_unless_refused(lambda: self._kafka.describe_group(name)))

    def _transactional_id(self, name: str) -> set[str]:
        """No service uses this name, so trying it fences none."""
        producer = _unless_refused(lambda: transactional_producer(self._kafka, name, quiet=True))
        return set() if producer is None else {"WRITE"}


def _unless_refused(ask: Callable[[], Any]) -> Any:
    try:
        return ask()
    except KafkaException as error:
        if "AUTHORIZATION" not in error.args[0].name():
            raise
        return None


def _operations(description: Any) -> set[str] | None:
    if description is None:
        return set()
    return {operation.name for operation in description.authorized_operations or ()} or None
