import pytest

from clickloop.config import Config
from clickloop.metrics import free_port
from infra.broker import local_broker
from tests.support.site import Site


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
