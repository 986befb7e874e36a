import importlib
import json
import logging
import os

import pytest

from clickloop.config_file import load_config
from infra.options import build_parser


class Desk:
    """An empty working folder, with commands called in this process."""

    def __init__(self, path, capture, log):
        self.path, self._capture, self.log = path, capture, log

    def write(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def call(self, command, *arguments):
        self.log.clear()
        parsed = build_parser().parse_args([command, *map(str, arguments)])
        getattr(importlib.import_module(parsed.module), command)(parsed)
        return self._capture.readouterr().out

    def init(self, *arguments):
        """Returns the doubts, by the keys that settle them."""
        told = json.loads(self.call("init", "--json", "--force", *arguments))
        return {doubt["key"]: doubt["text"] for doubt in told["doubts"]}

    def join(self, *arguments):
        return [json.loads(line) for line in self.call("join", *arguments).splitlines()]

    @property
    def config(self):
        return load_config()

    @property
    def features(self):
        return self.config.features.context | self.config.features.ad

    @property
    def rejects(self):
        path = self.config.home / "rejects.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def desk(tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("CLICKLOOP_")]:
        monkeypatch.delenv(name)
    caplog.set_level(logging.INFO, "clickloop")
    return Desk(tmp_path, capfd, caplog)
