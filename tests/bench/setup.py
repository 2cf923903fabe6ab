"""What the benches set up before they measure."""

import contextlib
import tempfile
from pathlib import Path

from tests.rig import hosts, network, standin
from tests.rig.fleet import Fleet
from tests.standins.hub import Hub


@contextlib.contextmanager
def one_host(name, **options):
    """A host, an empty inventory and a scratch folder. All three are removed afterwards."""
    host = hosts.start(name, **options)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            yield host, Fleet(Path(scratch, "inventory")), Path(scratch)
    finally:
        host.remove()


@contextlib.contextmanager
def small_model_hub():
    """A stand-in hub with acme/small, which the test hosts can reach."""
    network.ensure()  # it may listen before the first host starts
    with tempfile.TemporaryDirectory() as folder, Hub(Path(folder, "hub"), network.GATEWAY) as hub:
        hub.add("acme/small", standin.model())
        yield hub
