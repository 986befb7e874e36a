"""What is wrong with a topic's present settings, and what would come of it."""

import math
from collections.abc import Iterator, Mapping

from clickloop.duration import UNITS
from clickloop.topics import Shape


def shape_faults(
    shape: Shape, partitions: int, replicas: int, settings: Mapping[str, str]
) -> Iterator[str]:
    """`settings` is empty if they may not be read."""
    wanted = shape.settings
    if shape.paired and partitions != shape.partitions:
        yield (
            f"it has {partitions} partitions and the input has {shape.partitions}, so a user's "
            f"records would not meet: make it anew with {shape.partitions}"
        )
    if not settings:
        return

    def fault(key: str, effect: str) -> str:
        return f"{key} is {settings[key]}, so {effect}: set it to {wanted[key]}"

    def below(key: str) -> bool:
        return key in wanted and _limit(settings, key) < int(wanted[key])

    policy, wanted_policy = _policy(settings), _policy(wanted)
    if "compact" in policy - wanted_policy:
        yield fault("cleanup.policy", "all but the last record of each key would be lost")
    elif "delete" in policy - wanted_policy:
        yield fault("cleanup.policy", "state that is still in use would expire")
    elif policy != wanted_policy:
        yield fault("cleanup.policy", "records that are no longer needed would pile up")
    if below("max.message.bytes"):
        yield fault("max.message.bytes", "a large record would be refused")
    if "delete" in policy & wanted_policy and below("retention.ms"):
        yield fault("retention.ms", "records would go sooner than kafka.retention promises")
    if "compact" in policy and below("delete.retention.ms"):
        yield fault("delete.retention.ms", "a service that had been stopped could miss deletions")
    if settings.get("message.timestamp.type", "CreateTime") != "CreateTime":
        yield fault("message.timestamp.type", "a page could not be found by its timestamp")
    if (least := int(settings.get("min.insync.replicas", 1))) > replicas:
        yield f"min.insync.replicas is {least} and it has {replicas}, so writes may fail: lower it"


def source_faults(settings: Mapping[str, str], outage: int) -> Iterator[str]:
    """For another team's topic, which is only read."""
    if "compact" in _policy(settings):
        yield "it is compacted, so records with one key may be lost: ask for cleanup.policy=delete"
    if (retention := _limit(settings, "retention.ms")) < outage:
        yield (
            f"it keeps records for {retention / UNITS['m']:g} minutes, and in an outage they wait "
            f"up to {outage / UNITS['m']:g}: ask for a longer retention.ms, or lower join.outage"
        )


def _policy(settings: Mapping[str, str]) -> set[str]:
    return {word.strip() for word in settings.get("cleanup.policy", "delete").split(",")}


def _limit(settings: Mapping[str, str], key: str) -> float:
    value = int(settings.get(key, -1))
    return math.inf if value < 0 else value
