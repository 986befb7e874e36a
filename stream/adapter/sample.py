"""Tries `[source]` on a topic's latest records, before a wrong mapping spoils all of them."""

from confluent_kafka import Message

from clickloop.config import Config
from clickloop.events import PAGES
from clickloop.kafka import Kafka
from clickloop.reader import read_to_end
from clickloop.records import Reject
from stream.adapter.mapping import Mapping, Record, decode

_OFFSETS = 2000
_FEWEST = 10  # records: fewer could be bad by accident


def as_record(message: Message) -> Record:
    return Record(message.offset() or 0, message.timestamp()[1], message.value() or b"")


def mapping_fault(config: Config, kafka: Kafka, kind: int) -> str | None:
    topic, mapping = config.adapter.topics[kind], Mapping(config)
    ends = kafka.ends(kafka.places(topic), committed=True)
    starts = {number: max(0, end - 1 - _OFFSETS // len(ends)) for (_, number), end in ends.items()}
    usable, faults = [], []
    for message in read_to_end(kafka, topic, starts, committed=True):
        record, partition = as_record(message), message.partition() or 0
        (event,) = mapping.events(kind, topic, partition, [record])
        if isinstance(event, Reject):
            faults.append(f"{event.origin}, {event.reason}")
        else:
            usable.append(decode(record.value))
    if not usable and len(faults) >= _FEWEST:
        section = "[source]" if kind == PAGES else "[source.clicks]"
        return f"none of its last {len(faults):,} records fits {section}; as for {faults[-1]}"
    if kind == PAGES and len(usable) >= _FEWEST:
        for key, column in mapping.absent(usable).items():
            return f"none of its last {len(usable):,} records has {column!r}: check source.{key}"
    return None
