"""A record of another team's topic, mapped by `[source]` onto checked events."""

import codecs
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from clickloop import events
from clickloop.config import Config
from clickloop.errors import BadRecord
from clickloop.events import CLICKS
from stream.adapter.gather import Held
from stream.files.cells import Ambiguous, parse_time
from stream.files.source import Source, Values

_STAMP = "kafka_record_timestamp"  # a column for topics whose records carry no time
_SCHEMA_HEADER = 5  # bytes that a schema registry's serialiser puts in front

_encode = msgspec.json.Encoder(enc_hook=str).encode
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

    def event(self, kind: int, topic: str, partition: int, record: Record) -> Held:
        """A click, a page, or one ad of a page. Raises `BadRecord` if it is none of them."""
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
        except (TypeError, ValueError, OverflowError) as error:  # or it would block its partition
            raise BadRecord(f"it cannot be mapped: {error}") from None

    def absent(self, pages: list[Values]) -> dict[str, str]:
        """The columns that `[source]` names and none of these pages has, by their settings."""
        return {
            key: column
            for key, column in self._source.named_columns().items()
            if column != _STAMP and not any(self._source.has(page, column) for page in pages)
        }

    def _map(self, kind: int, values: Values, number: int, origin: str) -> Held:
        source, partial = self._source, False
        clicked: list[Any] = []
        if source.as_written(values, kind == CLICKS):
            event = values | {"time": parse_time(values["time"], None)}
        elif kind == CLICKS or source.is_click(values):
            event, kind = source.click(values), CLICKS
        else:
            event, clicked, partial = source.page(values, number)
        if event["request_id"] is None:
            columns = source.click_columns if kind == CLICKS else source.page_columns
            raise BadRecord(f"it has no {columns['request_id'] or 'request_id'}")
        data, time = _encode(event), event["time"]
        if kind == CLICKS:
            ad_id = self._check_click(data).ad_id
            ads: tuple[str, ...] = () if ad_id is None else (str(ad_id),)
        else:
            ads = tuple(str(ad.ad_id) for ad in self._check_page(data).ads or ())
        ids = str(event["request_id"]), events.user_text(event.get("user_id"))
        return Held(time, kind, 0, time, *ids, ads, tuple(map(str, clicked)), partial, origin, data)
