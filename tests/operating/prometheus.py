"""A real Prometheus, started as docs/operating.md says, and the queries that are put to it."""

import contextlib
import http.client
import json
import math
import shutil
import time
import urllib.parse

import yaml

from clickloop.ports import free_port
from infra.process import Child
from tests.support.site import ROOT, until

SETTINGS = ROOT / "infra/prometheus"
DASHBOARD = json.loads((ROOT / "infra/grafana/dashboards/clickloop.json").read_text())
PANEL_QUERIES = [
    (panel["title"], target["expr"].replace("$__rate_interval", "10s"))
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
]
RULES = {
    rule["alert"]: rule
    for group in yaml.safe_load((SETTINGS / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
}


class Prometheus:
    """Scrapes whatever runs in a working folder, until the site is closed."""

    def __init__(self, site):
        assert shutil.which("prometheus"), "install Prometheus"
        for name in ("local.yml", "alerts.yml"):
            shutil.copy(SETTINGS / name, site.path)
        self._address, self._started = f"127.0.0.1:{free_port()}", time.time()
        command = ["prometheus", f"--config.file={site.path}/local.yml"]
        command += [f"--web.listen-address={self._address}", f"--storage.tsdb.path={site.path}/db"]
        site.children.append(Child("prometheus", command, site.path / "prometheus.log"))
        until(self._ready, what="for Prometheus")

    def _get(self, path):
        with contextlib.closing(http.client.HTTPConnection(self._address, timeout=30)) as client:
            client.request("GET", path)
            response = client.getresponse()
            return response.status, response.read()

    def _ready(self):
        with contextlib.suppress(OSError):
            return self._get("/-/ready")[0] == 200

    def series(self, query):
        """The labels and numbers of each series since the start. NaN is no data."""
        span = {"query": query, "start": self._started, "end": time.time(), "step": 1}
        status, body = self._get(f"/api/v1/query_range?{urllib.parse.urlencode(span)}")
        assert status == 200, f"{query}: {body}"
        found = [
            (series["metric"], [float(v) for _, v in series["values"] if math.isfinite(float(v))])
            for series in json.loads(body)["data"]["result"]
        ]
        return [(labels, values) for labels, values in found if values]

    def empty_panels(self):
        return [f"{title}: {query}" for title, query in PANEL_QUERIES if not self.series(query)]
