"""pytest fixtures for the scenarios. Those of module scope give each file of tests a world of its own."""

import pytest

from tests.rig import network, standin
from tests.rig.fleet import Fleet
from tests.rig.scenario import Scenario
from tests.standins.hub import Hub

__all__ = ["hub", "own_fleet", "scenario", "scratch", "standin_runtime"]


@pytest.fixture(scope="session")
def scenario():
    return Scenario()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="module")
def own_fleet(scratch):
    return Fleet(scratch / "my inventory")


@pytest.fixture(scope="module")
def hub(scratch):
    with Hub(scratch / "hub", network.GATEWAY) as server:
        server.add("acme/small", standin.model())
        yield server


@pytest.fixture(scope="module")
def standin_runtime(scratch):
    return {"wheel": str(standin.wheel(scratch / "wheel"))}
