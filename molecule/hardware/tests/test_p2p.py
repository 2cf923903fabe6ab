"""The preflight on stand-in machines, and the proof with real torch, over gloo in place of two GPUs."""

import json

import pytest

from tests.rig import hardware, machine, standin, views

pytestmark = pytest.mark.slow

SOURCE = {"nvidia_p2p_repo": "/srv/fork", "nvidia_p2p_commit": "c0ffee" * 6 + "c0de"}
CHANGES = ("NCCL_P2P_LEVEL=SYS", "NCCL_P2P_DISABLE=1", "--disable-custom-all-reduce")
PASSED, FAILED = list(CHANGES[:1]), list(CHANGES[1:])
AGAIN = {"nvidia_p2p_prove": "again", "vllm_allow_downtime": True}
ENV = {"PYTHONPATH": "/opt/p2p", "P2P_FAULT": "/opt/p2p/fault"}
SERVICE = {"model": "acme/small", "args": {"tensor-parallel-size": 2}, "env": ENV}


@pytest.fixture(scope="module")
def host(scenario, own_fleet, hub):
    host = scenario.add_host("p2p", has="compiler", fleet=own_fleet, hub=hub)
    host.put(machine.CHECKOUT / "tests/standins/p2p_on_cpu.py", "/opt/p2p/sitecustomize.py")
    host.put("", ENV["P2P_FAULT"])
    return host


@pytest.fixture
def role(own_fleet, host, scratch):
    path = scratch / "p2p.yml"
    path.write_text("- {hosts: all, gather_facts: false, roles: [gpufleet.vllm.nvidia_p2p]}\n")
    return lambda *words, **options: own_fleet.run(path, *words, **{**SOURCE, **options})


@pytest.fixture(scope="module")
def serving(own_fleet, host, standin_runtime):
    """The first run of a workstation that asks for the proof."""
    hardware.become(host, "workstation", p2p="OK")
    runtime = {**standin_runtime, "packages": ["torch==2.13.0+cpu"]}
    own_fleet.set(host, nvidia_p2p_prove=True, vllm_services={"chat": {**SERVICE, "runtime": runtime}})
    return own_fleet.run("site")


def settings(host, pid=None):
    pid = pid or views.main_pid(host, "chat")
    words = host.run(f"cat /proc/{pid}/environ /proc/{pid}/cmdline", user="vllm-fleet")
    return [word for word in CHANGES if word in words.stdout.split("\0")]


def test_the_preflight_names_all_that_is_in_the_way(host, role):
    before = views.footprint(host, views.HOME)
    hardware.become(host, "vm", iommu="translated")
    refused = role(fails=True, vllm_allow_driver_change=True)
    assert "GPU 1 has a BAR1 of 256 MiB" in refused and "Secure Boot is on" in refused and "iommu=pt" in refused
    hardware.become(host, "spark")
    assert "DGX Spark" in role(fails=True, vllm_allow_driver_change=True)
    assert views.footprint(host, views.HOME) == before


def test_check_mode_predicts_and_a_change_waits_for_consent(host, role):
    hardware.become(host, "workstation", acs=True)
    host.run("mkdir -p /lib/modules/6.1.0-9-amd64/kernel")
    before = views.footprint(host, views.HOME)
    predicted = role("--check", "--diff")
    assert "+nvidia-p2p c0ffeec0ffee" in predicted and "pci=disable_acs_redir=0000:00:03.1" in predicted
    assert predicted.changed == 2  # the modules and the reboot
    assert "vllm_allow_driver_change=true" in role(fails=True)
    assert role(nvidia_p2p_state="absent").changed == 0
    assert views.footprint(host, views.HOME) == before
    assert host.run("test -e /etc/depmod.d/vllm-fleet-p2p.conf", check=False).rc


def test_a_passed_proof_turns_p2p_on_and_is_remembered(own_fleet, host, serving):
    assert "All-reduces over gloo gave the right sums on 2 ranks" in serving
    assert settings(host) == PASSED
    assert own_fleet.lock(host)["observed"]["p2p"] == {"0,1": "enabled"}
    assert json.loads(own_fleet.cli("render", host.name, "--json"))["chat"]["env"]["NCCL_P2P_LEVEL"] == "SYS"
    again = own_fleet.run("site")
    assert again.changed == 0 and "unproven" not in again


def test_an_outdated_proof_turns_p2p_off(own_fleet, host, serving):
    hardware.change(host, cmdline="iommu=pt")
    host.run("systemctl restart vllm-fleet-chat")  # as at a boot, before any run
    views.await_serving(host, 8000)
    server = host.run(f"pgrep -P {views.main_pid(host, 'chat')}").stdout.split()[0]
    assert set(FAILED) <= set(settings(host, server))
    run = own_fleet.run("site")
    assert "unproven since the IOMMU settings changed" in run and "vllm_allow_downtime" in run
    assert (settings(host), own_fleet.lock(host)["observed"]["p2p"]) == (FAILED, {"0,1": "unproven"})
    pid = views.main_pid(host, "chat")
    hardware.change(host, apps=[{"pid": 1, "gpu": 1, "memory": 300}])
    assert "Another process uses these GPUs (PID 1)" in own_fleet.run("site", **AGAIN)
    hardware.change(host, apps=[])
    assert own_fleet.run("site", "--check", **AGAIN).changed == 1
    assert views.main_pid(host, "chat") == pid


def test_a_wrong_sum_turns_p2p_off(own_fleet, host, serving):
    cache = (
        own_fleet.lock(host)["pins"]["chat"]["final"]["env"]["VLLM_CACHE_ROOT"] + "/gpu_p2p_access_cache_for_0,1.json"
    )
    host.put("{}", cache)
    host.put("wrong sum", ENV["P2P_FAULT"])
    assert "The all-reduce left rank 1 with 1 of 256 values wrong" in own_fleet.run("site", **AGAIN)
    assert settings(host) == FAILED and views.complete(host, 8000)
    assert own_fleet.lock(host)["observed"]["p2p"] == {"0,1": "disabled"}
    assert host.run(f"test -e {cache}", check=False).rc


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("hang", "The all-reduce hung for 20 s"),
        ("raises with P2P", "NCCL error: unhandled system error"),
        ("no stand-in", "torch 2.13.0+cpu sees 0 GPUs"),
    ],
)
def test_a_proof_that_hangs_raises_or_cannot_try_leaves_p2p_off(own_fleet, host, serving, fault, said):
    host.put(fault, ENV["P2P_FAULT"])
    assert said in own_fleet.run("site", **AGAIN, nvidia_p2p_timeout=20)
    assert settings(host) == FAILED and views.complete(host, 8000)
    assert "Proves that data arrives" not in host.run("ps -eww -o args").stdout


@pytest.mark.parametrize(
    ("fault", "verdict", "said"),
    [
        ("lost copy", "failed", "from device 1 to device 0 arrived with 16777216 of 16777216 values wrong"),
        ("always raises", "skipped", "It fails without P2P too"),
    ],
)
def test_the_script_tells_other_faults_apart(host, serving, fault, verdict, said):
    host.put(fault, ENV["P2P_FAULT"])
    request = json.dumps({"devices": ["cuda:0", "cuda:1"], "backend": "nccl", "timeout": 120})
    script = f"{views.HOME}/envs/*/bin/python {views.HOME}/agent/current/vllm_fleet/scripts/prove_p2p.py"
    output = host.run(f"{script} <<<'{request}'", env={**ENV, "VLLM_FLEET_PROOF": "1", "GLOO_SOCKET_IFNAME": "lo"})
    answer = json.loads(output.stdout.rpartition("VERDICT")[2])
    assert answer["verdict"] == verdict and said in answer["evidence"][-1], answer


def test_the_proof_runs_in_an_image_too(scenario, own_fleet, host, serving, scratch):
    host.put('#!/bin/bash\nexec /usr/bin/docker "${@/#--gpus=*/--label=gpus}"\n', "/usr/local/bin/docker", mode=0o755)
    host.run("ln -s /bin/true /usr/local/bin/nvidia-container-runtime-hook")  # so that no toolkit is installed
    host.put("", ENV["P2P_FAULT"])
    packages = host.run(f"dirname $(find {views.HOME} -path '*/site-packages/torch' -prune)").stdout.strip()
    standin.push(scenario.registry, "standin:p2p", scratch)
    service = {
        **SERVICE,
        "runtime": {"image": f"{scenario.registry.address}/standin:p2p"},
        "env": {**ENV, "PYTHONPATH": "/opt/p2p:/opt/standin:/opt/torch"},
        "container": {"volumes": ["/opt/p2p:/opt/p2p:ro", f"{packages}:/opt/torch:ro"]},
    }
    own_fleet.set(host, vllm_services={"chat": service})
    assert "gave the right sums" in own_fleet.run("site", **AGAIN)
    assert host.run("docker exec vllm-fleet-chat printenv NCCL_P2P_LEVEL").stdout == "SYS\n"
    assert host.run("docker ps -a --format '{{.Names}}'").stdout.split() == ["vllm-fleet-chat"]
