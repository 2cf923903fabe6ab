"""Headers for which the old driver does not compile stay half set up, and then every run of apt fails."""

from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.driver import backup, building, holds, job
from ansible_collections.gpufleet.vllm.plugins.module_utils.driver.installer import Simulation
from ansible_collections.gpufleet.vllm.plugins.module_utils.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.node import apt, commands
from ansible_collections.gpufleet.vllm.plugins.module_utils.node.apt import Package

KERNEL = "6.17.2-1-pve"
HEADERS, META = f"proxmox-headers-{KERNEL}", "proxmox-headers-6.17"


@pytest.mark.parametrize("compiles", [False, True])
def test_they_go_again_if_the_old_driver_stays(tmp_path, monkeypatch, compiles):
    installed, calls = {"owners-own": Package("1", is_configured=False)}, []

    def install(words, pins=None):
        if HEADERS in words:
            installed.update(dict.fromkeys(words, Package("1", is_configured=False)), pahole=Package("1"))
        if "--download-only" not in words:
            raise commands.CommandError(["apt-get"], "failed", "")

    def try_out(*_):
        if not compiles:
            raise building.BuildError("It does not compile.")

    monkeypatch.setattr(apt, "installed", installed.copy)
    monkeypatch.setattr(apt, "missing", sorted)
    monkeypatch.setattr(commands, "run", lambda argv: f"{HEADERS} {META}")
    monkeypatch.setattr(building, "kernels", lambda: [KERNEL])
    monkeypatch.setattr(building, "_has_headers", lambda kernel: HEADERS in installed)
    monkeypatch.setattr(building, "try_out", try_out)
    monkeypatch.setattr(backup, "make", lambda *_: None)
    monkeypatch.setattr(backup, "restore", lambda _: calls.append("restore"))
    monkeypatch.setattr(holds, "DRIVER_PIN", tmp_path / "pin")
    installer = SimpleNamespace(install=install, follow=calls.append, simulate=lambda *_: Simulation({}, {}))
    request = job.Request(None, "595.1", [job.Choice("595.1", ["driver"], "")], "580.1", HEADERS, [META])
    with pytest.raises(FleetError):
        job._driver(installer, request)
    assert calls == [["dpkg", "--purge", META, HEADERS], *(["restore"] if compiles else [])]
