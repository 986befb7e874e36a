"""A user's working folder: its settings, its topics, and the real processes started in it."""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import msgpack

from clickloop.config_file import load_config
from clickloop.events import partition_key
from clickloop.kafka import Kafka
from clickloop.ports import free_port
from clickloop.producer import Producer
from clickloop.reader import PageReader
from clickloop.records import Page
from infra.process import Child
from infra.scrape import scrape
from simulator.synthetic.market import SETTINGS
from tests.support.reference import in_order
from trainer.registry import Registry

PROGRAMS = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]

QUICK_REBALANCE = {"kafka__client__session_timeout_ms": 2000}


def until(condition, seconds=45, what=""):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting {what}"
        time.sleep(0.1)
    return result


class Site:
    def __init__(self, path, brokers=None):
        self.path = path
        self.children = []
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("CLICKLOOP_")}
        self.env |= {"PYTHONPATH": str(ROOT), "CLICKLOOP_CONFIG": str(path / "clickloop.toml")}
        self.write("clickloop.toml", "")
        self.set(home=path / ".clickloop", kafka__partitions=2, serve__port=free_port())
        if brokers:
            name = uuid.uuid4().hex[:8]
            self.set(kafka__brokers=brokers, kafka__prefix=name)
            self.set(kafka__impressions=f"{name}-pages", kafka__clicks=f"{name}-clicks")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for child in self.children:
            child.stop(patience=0)
            print(f"--- {child.log.name}\n{child.log.read_text()[-3000:]}")

    def set(self, **settings):
        self.env |= {f"CLICKLOOP_{key.upper()}": str(value) for key, value in settings.items()}

    def for_market(self):
        """Small models and frequent versions, for `market_logs`."""
        self.write("clickloop.toml", SETTINGS)
        self.set(model__rows=2**14, model__codewords=2**16, model__layers="32,16")
        self.set(train__publish_examples=8000, replay__requests=1500, replay__least_requests=500)
        return Registry(self.config)

    @property
    def config(self):
        return load_config(self.env)

    @property
    def kafka(self):
        return Kafka(self.config)

    def write(self, name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(event) + "\n" for event in content)
        (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def run(self, *arguments, code=0):
        result = subprocess.run(
            [PROGRAMS / "clickloop", *map(str, arguments)],
            cwd=self.path,
            env=self.env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == code, result.stderr
        assert "Traceback" not in result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def lines(self, *arguments):
        return [json.loads(line) for line in self.run(*arguments).stdout.splitlines()]

    def start(self, program, *arguments, **env):
        log = self.path / f"{len(self.children)}-{program}.log"
        command = ["env", "-C", str(self.path), str(PROGRAMS / program), *map(str, arguments)]
        self.children.append(Child(program, command, log, self.env | env))
        return self.children[-1]

    def worker(self, app="stream", **env):
        return self.start("faust", "-A", app, "worker", "-l", "info", **env)

    def metric(self, child, name, **labels):
        found = scrape(self.config, child.process.pid)
        return found.total(name, **labels) if found else 0

    def send(self, events, end=None):
        """Through a stock producer, as MessagePack."""
        kafka = self.kafka
        kafka.ensure_topics()
        producer = kafka.producer()
        for kind, event in events:
            key = partition_key(event.get("user_id"), event["request_id"])
            producer.produce(kafka.inputs[kind], msgpack.packb(event), key)
        assert producer.flush(60) == 0
        if end:
            Producer(self.config).end_feed(end)

    def caught_up(self, seconds=45):
        kafka = self.kafka
        ends = kafka.ends(kafka.places(*kafka.inputs))
        until(lambda: not any(kafka.unjoined(ends).values()), seconds, "for the join")

    def pages(self, seconds=45):
        """Every example, once the workers have come to the end of a feed."""
        self.caught_up(seconds)
        reader, pages = PageReader(self.kafka, Page, {}), []

        def ended():
            pages.extend(received.record for received in reader.read())
            return reader.feed_ended

        try:
            until(ended, seconds, "for the end of the feed")
        finally:
            reader.close()
        return pages

    def examples(self, seconds=45):
        return in_order(page.readable() for page in self.pages(seconds))
