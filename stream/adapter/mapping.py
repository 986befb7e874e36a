"""A record of another team's topic, mapped by `[source]` onto checked events."""

import codecs
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from clickloop import events
from clickloop.config import Config
from clickloop.errors import BadRecord
from clickloop.events import CLICKS, PAGES
from clickloop.records import Reject
from clickloop.sifting import sift
from stream.adapter.gather import Held
from stream.files.lookup import Values
from stream.files.source import Row, Source, reason
from stream.files.stage import PART, Staged

_STAMP = "kafka_record_timestamp"  # a column for topics whose records carry no time
_SCHEMA_HEADER = 5  # bytes that a schema registry's serialiser puts in front
_REJECTED = 4 * 2**20  # bytes of one record: more would not fit in a message

_from_json = msgspec.json.Decoder(dict[str, Any]).decode
_from_msgpack = msgspec.msgpack.Decoder(dict[str, Any]).decode


class Record(NamedTuple):
    offset: int
    timestamp: int
    value: bytes


class _Click(msgspec.Struct, gc=False):
    """Its page can supply the ad, if it shows only one."""

    request_id: events.Id
    time: int
    ad_id: events.Id | None = None
    user_id: events.UserId = None


def decode(data: bytes) -> Values:
    """No MessagePack map starts as JSON does, so each record can speak for itself."""
    if not data:
        raise BadRecord("the record is empty")
    try:
        if data[0] in range(0x80, 0x90) or data[0] in (0xDE, 0xDF):
            return _from_msgpack(data)
        return _from_json(data.removeprefix(codecs.BOM_UTF8) if data[0] else data[_SCHEMA_HEADER:])
    except RecursionError:
        raise BadRecord("it is nested too deeply") from None
    except ValueError as error:
        cause = error if data[0] else "it looks like Avro or Protobuf"
        raise BadRecord(f"it is not one map in JSON or MessagePack: {cause}") from None


class Mapping:
    def __init__(self, config: Config) -> None:
        source = config.source
        if source.clicks.time == "":
            source = replace(source, clicks=replace(source.clicks, time=_STAMP))
        if source.time == "":
            source = replace(source, time=_STAMP)
        self._stamps = _STAMP in (source.time, source.clicks.time)
        self._source = Source(source, config.features)
        self._check_page = events.Decoder(events.Impression, "json")
        self._check_click = events.Decoder(_Click, "json")

    def events(
        self, kind: int, topic: str, partition: int, records: Sequence[Record]
    ) -> list[Held | Reject]:
        """For each record: a click, a page, one ad of a page, or why it is none of them."""
        origins = [f"{topic}[{partition}]@{record.offset}" for record in records]
        found: list[Any] = list(sift(lambda some: list(map(self._values, some)), records))
        rows = {
            place: Row(origins[place], records[place].offset * 10**6 + partition, values)
            for place, values in enumerate(found)
            if not isinstance(values, Exception)
        }
        mapped = self._source.of_rows(list(rows.values()), kind == CLICKS)
        for place, event in zip(rows, mapped, strict=True):
            try:
                found[place] = event if isinstance(event, Exception) else self._held(event)
            except BadRecord as error:
                found[place] = error
        return [
            own if isinstance(own, Held) else Reject(reason(own), origin, record.value[:_REJECTED])
            for own, origin, record in zip(found, origins, records, strict=True)
        ]

    def absent(self, pages: list[Values]) -> dict[str, str]:
        """The columns that `[source]` names and none of these pages has, by their settings."""
        return {
            key: column
            for key, column in self._source.named_columns().items()
            if column != _STAMP and not any(self._source.has(page, column) for page in pages)
        }

    def _values(self, record: Record) -> Values:
        values = decode(record.value)
        if self._stamps:
            try:
                values[_STAMP] = datetime.fromtimestamp(record.timestamp / 1000, UTC)
            except (ValueError, OverflowError) as error:
                raise BadRecord(reason(error)) from None
        return values

    def _held(self, row: Staged) -> Held:
        ads: tuple[str, ...]
        if row.kind == CLICKS:
            ad_id = self._check_click(row.data).ad_id
            kind, ads = CLICKS, () if ad_id is None else (str(ad_id),)
        else:
            kind, ads = PAGES, tuple(str(ad.ad_id) for ad in self._check_page(row.data).ads or ())
        clicked = tuple(map(str, msgspec.json.decode(row.clicked))) if row.clicked else ()
        keys = row.time, kind, 0, row.time, row.request_id, row.user_id
        return Held(*keys, ads, clicked, row.kind == PART, row.origin, row.data)
