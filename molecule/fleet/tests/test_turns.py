"""Two replicas that really reboot, under clients that ask as a gateway does. The tests run in order.

In `make test`, tests/unit/workflows holds the order of turns, and the scenario hardware a driver's real reboot.
"""

import contextlib
import http.client
import json
import threading
from dataclasses import dataclass, field

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.scripts.vllm_fleet_key import GATEWAY_HEADER

from tests.rig import hardware, nvidia_repository, proxmox, standin

pytestmark = pytest.mark.slow

KEY, TOKENS = "sk-replicas", 60
DRIVER = "- {hosts: all, gather_facts: false, roles: [gpufleet.vllm.nvidia_driver]}\n"
CONSENT = {"vllm_allow_driver_change": True, "vllm_allow_reboot": True}
FAULT = "/etc/systemd/system/vllm-fleet-chat.service.d/die.conf"
SERVICE = {
    "model": "acme/small",
    "api_key": KEY,
    "args": {"host": "0.0.0.0", "served-model-name": "chat", "tensor-parallel-size": 2},
    "env": {"STANDIN_TOKENS_PER_SECOND": 20, "STANDIN_START_SECONDS": 2},
    "speed": {"baseline": False},
}


@dataclass
class Traffic:
    faults: list = field(default_factory=list)
    answered: set = field(default_factory=set)
    held: set = field(default_factory=set)


def ask(host, seen):
    """Whether the replica took the request. One that it took must run to its end."""
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json", GATEWAY_HEADER: "1"}
    body = {"model": "chat", "prompt": "Tell me more. " * 20, "max_tokens": TOKENS, "stream": True}
    with contextlib.closing(http.client.HTTPConnection(host.address, 8000, timeout=2)) as connection:
        try:
            connection.connect()
            connection.sock.settimeout(120)
            connection.request("POST", "/v1/completions", json.dumps(body), headers)
            reply = connection.getresponse()
        except (OSError, http.client.HTTPException):
            return False
        if reply.status != 200:
            seen.held.add(host.name)
            return False
        with contextlib.suppress(OSError, http.client.HTTPException):
            if reply.read().strip().endswith(b"[DONE]"):
                seen.answered.add(host.name)
                return True
    seen.faults.append(f"{host.name} cut an answer")
    return True


@contextlib.contextmanager
def traffic(hosts):
    """A client for each replica, which turns to the next when refused, and then to its own once more."""
    seen, done = Traffic(), threading.Event()

    def keep_asking(first):
        while not done.wait(0.05):
            if not any(ask(host, seen) for host in (first, *(other for other in hosts if other is not first), first)):
                seen.faults.append("no replica answered")

    threads = [threading.Thread(target=keep_asking, args=[host]) for host in hosts]
    for thread in threads:
        thread.start()
    try:
        yield seen
    finally:
        done.set()
        for thread in threads:
            thread.join()


def boot_ids(hosts):
    return [host.run("cat /proc/sys/kernel/random/boot_id").stdout for host in hosts]


def names(hosts):
    return {host.name for host in hosts}


@pytest.fixture(scope="module")
def pair(scenario, own_fleet, hub, standin_runtime):
    """Bare hosts get their first driver at once."""
    options = {"has": "compiler", "fleet": own_fleet, "hub": hub, "reboots": True}
    hosts, mirror = [scenario.add_host(name, **options) for name in ("one", "two")], nvidia_repository.serve(scenario)
    for host in hosts:
        hardware.become(host, "workstation", None, p2p="OK")
        own_fleet.set(host, **mirror, vllm_services={"chat": {**SERVICE, "runtime": standin_runtime}})
    assert "driver change waits" not in own_fleet.run("site")
    return hosts


@pytest.fixture(scope="module")
def driver(scratch):
    (path := scratch / "driver.yml").write_text(DRIVER)
    return path


def test_a_new_driver_and_its_reboot_take_turns_with_one_fork(own_fleet, pair):
    before = boot_ids(pair)
    with traffic(pair) as seen:
        run = own_fleet.run("site", "--forks=1", nvidia_driver_version=610, **CONSENT)
    assert seen == Traffic([], names(pair), names(pair))
    assert f"{pair[1].name}: its driver change waits for {pair[0].name}" in run
    assert not set(before) & set(boot_ids(pair))
    assert [own_fleet.lock(host)["observed"]["driver"] for host in pair] == ["610.57.04"] * 2


def test_comparisons_take_turns(own_fleet, pair):
    fast = {"env": {"STANDIN_TOKENS_PER_SECOND": 2000}}
    contest = {"candidates": {"fast": fast}, "rounds": 2, "output_tokens": 8}
    with traffic(pair) as seen:
        own_fleet.run("compare", vllm_comparisons={"pace": contest}, vllm_allow_downtime=True)
    assert seen == Traffic([], names(pair), names(pair))
    assert all(own_fleet.measurements(host)["comparisons"]["pace"] for host in pair)


def test_the_gateway_is_kept_from_one_soak_at_a_time(own_fleet, pair):
    with traffic(pair) as seen:
        own_fleet.run("soak", vllm_allow_downtime=True, vllm_soak_seconds=5, vllm_soak_concurrency=1)
    assert seen == Traffic([], names(pair), names(pair))


def test_builds_that_lack_memory_and_proofs_take_turns(own_fleet, pair, scratch):
    """Without torch a proof comes to nothing, but only after the server has stopped for it."""
    standin.repository(scratch / "source")
    for host in pair:
        host.put(scratch / "source", "/srv/source")
        hardware.change(host, meminfo={"MemAvailable": 3500})
    services = {"chat": {**SERVICE, "runtime": {"source": {"repo": "/srv/source", "ref": "main"}}}}
    orders = {"vllm_peers": False, "nvidia_p2p_prove": True, "vllm_allow_downtime": True}
    with traffic(pair) as seen:
        run = own_fleet.run("site", vllm_services=services, **orders)
    assert all(f"{pair[1].name}: its {what} waits for {pair[0].name}" in run for what in ("build", "P2P proof"))
    assert seen == Traffic([], names(pair), names(pair))


def test_hypervisors_reboots_and_vms_restarts_take_turns(scenario, own_fleet, pair):
    """The stand-in does not switch these guests off, so the holds show when they would be."""
    servers = [proxmox.add_hypervisor(scenario, f"pve{number}", own_fleet) for number in (1, 2)]
    for server, guest in zip(servers, pair, strict=True):
        server.run(f"qm create 120 --name {guest.name} --memory 1024 --onboot 1 && qm start 120")
        own_fleet.set(server, proxmox_host_gpus=proxmox.CARDS[:1])
        own_fleet.set(guest, proxmox_vm_host=server.name, proxmox_vm_id=120, proxmox_vm_memory="2G")
    with traffic(pair) as seen:
        run = own_fleet.run("proxmox", *pair, vllm_allow_reboot=True, vllm_allow_vm_restart=True)
    assert seen == Traffic([], names(pair), names(pair))
    assert "its reboot waits for" in run and "its VM restart waits for" in run
    states = [proxmox.state(server) for server in servers]
    assert [(state["boots"], state["vms"]["120"]["config"]["memory"]) for state in states] == [(1, "2048")] * 2


def test_a_replica_that_does_not_come_back_spares_the_other_in_this_run_and_the_next(own_fleet, pair, driver):
    first, second = pair
    first.put("[Service]\nEnvironment=STANDIN_FAULT=die\n", FAULT)
    before = boot_ids(pair)
    with traffic(pair) as seen:
        run = own_fleet.run(driver, *pair, fails=True, nvidia_driver_version=595, **CONSENT)
        assert f"{first.name}: This host is not serving again after the driver change" in run and "out of memory" in run
        assert (
            f"{second.name}: This host was left as it is, because the driver change of {first.name} has failed" in run
        )
        run = own_fleet.run(driver, *pair, fails=True, nvidia_driver_version=595, **CONSENT)
    assert f"the last replica of chat: the one on {first.name} does not answer" in run and f"-l {second.name}" in run
    assert [old == new for old, new in zip(before, boot_ids(pair), strict=True)] == [False, True]
    assert seen.faults == []
