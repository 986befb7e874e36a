"""`demo`: the closed loop, on a Kafka and in a folder of its own."""

import os
import shutil
from argparse import Namespace

import filelock

from clickloop.config_file import FILE_VARIABLE, PREFIX, load_config
from clickloop.duration import wall_time
from clickloop.errors import ClickloopError
from clickloop.ports import free_port
from clickloop.producer import Producer
from infra.commands.loop import run_loop
from infra.supervisor import PYTHON, SERVICES, Supervisor
from simulator.synthetic.market import SETTINGS

_SECONDS = 110  # of traffic
_RATE = 600  # requests a second, at most: more would starve replay on two cores
_SETTINGS = """
# All is sped up, so that two minutes show what would take days.
[join]
window = "1s"
grace = "250ms"
quiet = "1s"

[auction]
reserve = 0.02
mainline_reserve = 0.04

[model]
rows = 262144
codewords = 262144
layers = [128, 64]
attention = 32

[train]
models = ["memonet", "dstn"]
publish_examples = 20_000
publish_interval = "5s"
memory = 300

[replay]
requests = 4000
canary_requests = 1000

[serve]
canary = 0.25
port = {port}
"""


def demo(arguments: Namespace) -> None:
    """Starts afresh, and leaves the user's Kafka and registry alone."""
    home = (load_config().home / "demo").absolute()
    home.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(home.with_suffix(".lock"), blocking=False).acquire()
    except filelock.Timeout:
        raise ClickloopError(f"a demo is already running in {home}") from None
    with lock:
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        (home / "clickloop.toml").write_text(SETTINGS + _SETTINGS.format(port=free_port()))
        environ = {key: value for key, value in os.environ.items() if not key.startswith(PREFIX)}
        environ |= {FILE_VARIABLE: str(home / "clickloop.toml"), f"{PREFIX}HOME": str(home)}
        limits = [f"--requests={arguments.requests or 10**9}", f"--rate={_RATE}"]
        limits += [f"--seconds={_SECONDS}"] * (not arguments.requests)

        def drive(supervisor: Supervisor) -> None:
            supervisor.wait_for_services()
            supervisor.feed(["market", "--live", *limits], "users are calling /rank")
            supervisor.end_server()
            Producer(load_config(environ)).end_feed(wall_time())
            supervisor.drain()

        spoiler = (*PYTHON, "infra.spoiler")
        services = SERVICES | {"trainer": (*spoiler, "train"), "replay": (*spoiler, "replay")}
        run_loop(environ, services, drive, arguments.json)
