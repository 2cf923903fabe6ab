"""The demo on both Debian releases, never from a cache. `make test-all` runs this."""

import pytest

from tests.rig import demo


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_demo_serves_and_stops(suite):
    # Debian 13 gets no CPU build of torch, so it takes the index's CUDA build.
    with demo.proven(suite, wheels=suite == "bookworm"):
        pass
