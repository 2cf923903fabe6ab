import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.node import docker_setup, files

from tests.unit.node.machine import program

LIBVIRT = "echo '-N LIBVIRT_FWX'; echo '-A LIBVIRT_FWX -i virbr0 -o virbr0 -j ACCEPT'"


@pytest.mark.parametrize(
    ("bridges", "iptables", "endangered"),
    [
        (["docker0", "br-0123456789ab"], "", ""),
        (["virbr0"], LIBVIRT, ""),
        (["virbr0", "br0"], LIBVIRT, "br0"),
        (["virbr0"], "exit 1", "virbr0"),  # libvirt uses nftables
        (["virbr0"], "", "virbr0"),
    ],
)
def test_only_a_bridge_that_docker_would_cut_off_is_in_the_way(tmp_path, monkeypatch, bridges, iptables, endangered):
    monkeypatch.setattr(docker_setup, "can_use_systemd", lambda: True)
    monkeypatch.setattr(docker_setup, "INTERFACES", tmp_path / "net")
    monkeypatch.setattr(docker_setup, "HAS_RUN", tmp_path / "docker")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    program(tmp_path / "bin/systemctl", "echo enabled")
    if iptables:
        program(tmp_path / "bin/iptables", iptables)
    for name in bridges:
        files.write(tmp_path / "net" / name / "brif/port0", "")
    assert docker_setup.obstacle().partition("on the bridge ")[2].partition(".")[0] == endangered
