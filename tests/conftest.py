import os

import pytest

from clickloop.config import Config
from clickloop.ports import free_port
from infra.broker import local_broker
from tests.support.site import Site

_SLOWEST = ("tests/loop/", "tests/worker/", "tests/serving/", "tests/training/")

# The tests run side by side, and idle threads would spin. Their many processes share bytecode.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_modifyitems(items):
    """The slowest go first, so that none is left to run alone at the end."""
    items.sort(key=lambda item: [not item.nodeid.startswith(folder) for folder in _SLOWEST])


@pytest.fixture(scope="session")
def brokers(tmp_path_factory):
    """The address of a real Kafka, which the tests share under prefixes of their own."""
    with local_broker(Config(home=tmp_path_factory.mktemp("kafka")), free_port()) as (_, address):
        yield address


@pytest.fixture
def folder(tmp_path):
    """A working folder with no Kafka."""
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def site(tmp_path, brokers):
    with Site(tmp_path, brokers) as site:
        yield site


@pytest.fixture(scope="session")
def market_logs(tmp_path_factory):
    """The arguments that name a small market's files: 8,000 pages of four ads."""
    with Site(path := tmp_path_factory.mktemp("market")) as site:
        site.run("market", "--requests", 8000, "--out", "logs")
    return [path / "logs/impressions.jsonl", "--clicks", path / "logs/clicks.jsonl"]
