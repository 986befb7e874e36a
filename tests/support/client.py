"""A running `clickloop serve`, and calls to it."""

import contextlib
import http.client
import json
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tests.support.site import until


class Reply(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    def __init__(self, site, *arguments, token=None, **env):
        self.port = site.config.serve.port
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        env |= {"CLICKLOOP_SERVE__TOKEN": token} if token else {}
        self.child = site.start("clickloop", "serve", *arguments, **env)
        until(self._answers, 90, "for the server")

    def _answers(self):
        assert self.child.running
        with contextlib.suppress(OSError):
            return self.call("/ready")

    def ready(self):
        until(lambda: self.call("/ready").status == 200, what="until it is ready")
        return self

    def call(self, path, body=None, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            method = "GET" if data is None else "POST"
            connection.request(method, path, data, self.headers | (headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def ok(self, path, body=None):
        reply = self.call(path, body)
        assert reply.status == 200, reply.body
        return reply.json

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.call("/metrics").body.decode())
            for sample in family.samples
            if sample.name == f"clickloop_serve_{name}" and labels.items() <= sample.labels.items()
        )
