import shutil

import pytest

from simulator.synthetic.market import Market
from tests.support.site import Site


@pytest.fixture(scope="session")
def trained(tmp_path_factory, market_logs):
    """The folder of a registry with four small versions."""
    with Site(tmp_path_factory.mktemp("trained")) as site:
        site.for_market()
        site.run("train", *market_logs)
        return site.config.home / "registry"


@pytest.fixture
def stock(trained):
    """Gives a site a copy of that registry, and reserves."""

    def stock(site, champion="dstn/3"):
        shutil.copytree(trained, site.config.home / "registry")
        site.set(auction__reserve=0.02, auction__mainline_reserve=0.04)
        registry = site.for_market()
        if champion:
            registry.order(champion, pinned=False)
        return registry

    return stock


@pytest.fixture
def requests():
    market = Market(0)
    return market.requests(market.traffic(200))
