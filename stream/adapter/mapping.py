"""A record of another team's topic, mapped by `[source]` onto checked events."""

import codecs
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from clickloop import events
from clickloop.config import Config
from clickloop.errors import BadRecord
from clickloop.events import CLICKS, PAGES
from stream.adapter.gather import Held
from stream.cells import Ambiguous, parse_time
from stream.source import Source, Values

_STAMP = "kafka_record_timestamp"  # a column for topics whose records carry no time
_SCHEMA_HEADER = 5  # bytes that a schema registry's serialiser puts in front

_encode = msgspec.json.Encoder(enc_hook=str).encode
_from_json = msgspec.json.Decoder(dict[str, Any]).decode
_from_msgpack = msgspec.msgpack.Decoder(dict[str, Any]).decode


class Record(NamedTuple):
    offset: int
    timestamp: int
    value: bytes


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
        self._checks: tuple[events.Decoder[Any], ...] = (
            events.Decoder(events.Impression, "json"),
            events.Decoder(events.Click, "json"),
        )

    def events(self, kind: int, topic: str, partition: int, record: Record) -> list[Held]:
        """A click; or a page or one ad of it, then a click for each label. Else `BadRecord`."""
        values, origin = decode(record.value), f"{topic}[{partition}]@{record.offset}"
        try:
            if self._stamps:
                values[_STAMP] = datetime.fromtimestamp(record.timestamp / 1000, UTC)
            return self._map(kind, values, record.offset * 10**6 + partition, origin)
        except BadRecord:
            raise
        except Ambiguous as error:  # a file would be refused whole, but a topic has to go on
            raise BadRecord(str(error)) from None
        except RecursionError:
            raise BadRecord("it is nested too deeply") from None
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise BadRecord(f"it has a key or value that JSON cannot hold: {error}") from None

    def absent(self, pages: list[Values]) -> dict[str, str]:
        """The columns that `[source]` names and none of these pages has, by their settings."""
        return {
            key: column
            for key, column in self._source.named_columns().items()
            if column != _STAMP and not any(self._source.has(page, column) for page in pages)
        }

    def _map(self, kind: int, values: Values, number: int, origin: str) -> list[Held]:
        source = self._source
        if source.as_written(values, kind == CLICKS):
            return [self._held(kind, values | {"time": parse_time(values["time"], None)}, origin)]
        if kind == CLICKS:
            return [self._held(CLICKS, source.click(values), origin)]
        mapped = source.page(values, number)
        click = {key: mapped.event[key] for key in ("request_id", "user_id", "time")}
        labels = [self._held(CLICKS, click | {"ad_id": ad}, origin) for ad in mapped.clicked]
        return [self._held(PAGES, mapped.event, origin, mapped.partial), *labels]

    def _held(self, kind: int, event: Values, origin: str, partial: bool = False) -> Held:
        if event["request_id"] is None:
            columns = self._source.click_columns if kind == CLICKS else self._source.page_columns
            raise BadRecord(f"it has no {columns['request_id']}")
        checked = self._checks[kind](data := _encode(event))
        ads = () if kind == CLICKS else tuple(str(ad.ad_id) for ad in checked.ads or ())
        ids = str(checked.request_id), events.user_text(checked.user_id)
        return Held(checked.time, kind, 0, checked.time, *ids, ads, partial, origin, data)
