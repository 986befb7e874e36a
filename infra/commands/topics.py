"""`examples`, `rejects` and `forget`: the commands that deal with the join's topics."""

import logging
from argparse import Namespace

from clickloop.config_file import load_config
from clickloop.errors import ClickloopError
from clickloop.kafka import Kafka
from clickloop.producer import Producer
from clickloop.reader import PageReader
from clickloop.records import Page
from infra.output import print_json_lines
from infra.rejects import read_rejects


def _joined_kafka() -> Kafka:
    kafka = Kafka(load_config())
    if not kafka.places(topic := kafka.topic("examples")):
        raise ClickloopError(f"{kafka.brokers} has no topic {topic}: check kafka.prefix")
    return kafka


def examples(_: Namespace) -> None:
    reader = PageReader(_joined_kafka(), Page, {})
    try:
        reader.stop_at_present_end()
        while not reader.stopped:
            print_json_lines(received.record.readable() for received in reader.read())
    finally:
        reader.close()


def rejects(_: Namespace) -> None:
    print_json_lines(reject.readable() for reject in read_rejects(_joined_kafka()))


def forget(arguments: Namespace) -> None:
    if not arguments.user:
        raise ClickloopError("the user's id is empty")
    _joined_kafka()
    Producer().forget(arguments.user)
    logging.getLogger("clickloop").info(
        "asked the workers to forget %r: they do so once they have read up to now", arguments.user
    )
