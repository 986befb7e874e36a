"""What each service must be allowed to do on a cluster that has ACLs."""

from typing import Literal, NamedTuple

from clickloop.config import Config
from clickloop.kafka import Kafka, Stream
from clickloop.topics import topic_shapes

Resource = Literal["topic", "group", "transactional id"]

EVERY = "every service"  # and the `Producer` in an ad server
OWN_AGENTS = "your own agents"  # those that call `stream.follow_examples`
_PEOPLE = "status and other commands"


class Permission(NamedTuple):
    resource: Resource
    name: str  # a prefix, if it ends with *
    operation: str
    services: tuple[str, ...]


def permissions(config: Config, kafka: Kafka) -> list[Permission]:
    """Read and Write each imply Describe."""
    adapter = ("adapter",) if config.adapter.topics else ()
    streams: dict[Stream, tuple[tuple[str, ...], tuple[str, ...]]] = {  # readers and writers
        "examples": (("trainer", OWN_AGENTS, _PEOPLE), ("worker",)),
        "auctions": (("replay", _PEOPLE), ("worker",)),
        "rejects": ((_PEOPLE,), ("worker", "feed", *adapter)),
        "histories": (("worker", "server"), ("worker",)),
        "changelog": (("worker",), ("worker",)),
        "models": (("trainer",), ("trainer",)),
        "verdicts": (("replay",), ("replay",)),
        "adapter": (adapter, adapter),
    }
    uses = {kafka.topic(stream): use for stream, use in streams.items()}
    uses |= dict.fromkeys(kafka.inputs, (("worker",), ("Producer", "server", "feed", *adapter)))
    needed = [Permission("topic", topic, "Read", adapter) for topic in config.adapter.topics]
    for topic in topic_shapes(config, {}):
        readers, writers = uses[topic]
        needed += [
            Permission("topic", topic, "Describe", (EVERY,)),
            Permission("topic", topic, "Read", readers),
            Permission("topic", topic, "Write", writers),
        ]
    needed += [
        Permission("group", kafka.join_group, "Read", ("worker",)),
        Permission("group", kafka.join_group, "Describe", (_PEOPLE,)),
        Permission("group", kafka.reader_group, "Describe", (EVERY,)),
        Permission("group", f"{config.kafka.prefix}-follow-*", "Read", (OWN_AGENTS,)),
        Permission("transactional id", f"{kafka.join_group}-*", "Write", ("worker",)),
        Permission("transactional id", f"{kafka.topic('adapter')}-*", "Write", adapter),
    ]
    return [permission for permission in needed if permission.services]
