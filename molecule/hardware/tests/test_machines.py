"""The three machines after site.yml: the Spark's care, and what the doctor and the self-test say of each."""

import json
import re

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import serialize
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.hardware.model import Hardware

from tests.rig import hardware, hosts, pythons, standin, views

DROPS = "cat /proc/sys/vm/drop_caches"
ASK = (
    "import socket; s = socket.socket(socket.AF_UNIX); s.connect('/run/vllm-fleet.page-cache.sock'); print(s.recv(99))"
)


@pytest.fixture
def spark(scenario):
    return scenario.host("spark")


def titles(run):
    return re.findall(r"^  \d+\. (.*)\.$", run.output, re.MULTILINE)


def test_the_bare_workstation_got_its_driver_and_serves_on_it(scenario):
    host = scenario.host("workstation")
    observed = scenario.fleet.lock(host)["observed"]
    assert [gpu["compute_capability"] for gpu in observed["gpus"]] == ["8.6", "8.6"]
    assert observed["driver"] in host.run("dpkg-query -W nvidia-kernel-open-dkms").stdout
    assert views.complete(host, 8000)


@pytest.mark.slow
def test_the_workstation_was_reached_through_sudo_rs_and_a_bad_password_is_named(scenario):
    host = scenario.host("workstation")
    assert "[sudo: mine] Password" in host.run("sudo -S -p mine true </dev/null", user=hosts.USER, check=False).stderr
    for password, said in (("wrong", "Incorrect sudo password"), ("", "Missing sudo password")):
        assert said in scenario.fleet.run("doctor", host, fails=True, ansible_become_password=password)


@pytest.mark.slow
def test_node_info_tells_each_machine_and_a_plain_test_host_is_a_container(scenario, own_fleet, scratch):
    own_fleet.add(scenario.host("registry"))
    keep = {"content": "{{ node.inspection.hardware | to_json }}", "dest": f"{scratch}/{{{{ inventory_hostname }}}}"}
    here = {"delegate_to": "localhost", "become": False, "check_mode": False, "changed_when": False}
    tasks = [{"gpufleet.vllm.node_info": {}, "register": "node"}, {"ansible.builtin.copy": keep, **here}]
    play = scratch / "inspect.yml"
    own_fleet.write(play, [{"hosts": "all", "become": True, "gather_facts": False, "tasks": tasks}])
    assert own_fleet.run(play, "-i", str(scenario.fleet.folder), "--check").changed == 0

    answers = (scratch / scenario.host(name).name for name in ("registry", "spark", "workstation", "vm"))
    found = [serialize.load(Hardware, json.loads(path.read_text())) for path in answers]
    assert [(item.kind, item.driver.state, len(item.cards)) for item in found] == [
        ("container", "missing", 0),
        ("spark", "working", 1),
        ("bare metal", "working", 2),
        ("vm", "working", 2),
    ]


def test_the_vm_serves_on_the_oldest_python(scenario):
    host = scenario.host("vm")
    assert scenario.fleet.lock(host)["observed"]["python"] == pythons.OLDEST
    assert host.run(f"ps -o args= {views.main_pid(host, 'chat')}").stdout.startswith(f"{views.HOME}/agent/python")
    assert host.run(f"realpath {views.HOME}/agent/python").stdout.strip() == pythons.INTERPRETER


def test_the_sparks_driver_kernel_and_docker_are_untouched(spark):
    naming = spark.run("grep -ril nvidia /etc/apt /etc/docker /etc/modprobe.d", check=False).stdout.split()
    assert naming == ["/etc/apt/apt.conf.d/90vllm-fleet-unattended"]
    assert not re.search("nvidia|linux-(image|headers)|docker", spark.run("cat /var/log/dpkg.log").stdout)


def test_the_page_cache_is_dropped_before_each_start_and_at_boot(spark):
    assert spark.run(DROPS).stdout == "3\n"
    spark.reboot()
    views.await_serving(spark, 8000)
    assert spark.run(DROPS).stdout == "3\n"
    spark.run(": >/proc/sys/vm/drop_caches")
    assert "only a server's unit" in spark.run(f'python3 -c "{ASK}"', user=hosts.USER).stdout
    assert spark.run(DROPS).stdout == ""


@pytest.mark.slow
def test_a_sparks_services_are_added_up(scenario, spark):
    chat = scenario.fleet.get(spark, "vllm_services")["chat"]

    def with_another(share):
        return {"chat": chat, "more": {**chat, "args": {"port": 8001, "gpu-memory-utilization": share}}}

    run = scenario.fleet.run("site", spark, fails=True, vllm_services=with_another(0.1))
    assert ("(chat 0.8, more 0.1) leave the host 12 of its 120 GiB" in run, run.changed) == (True, 0)
    unshared = {"chat": {**chat, "args": {}}}
    run = scenario.fleet.run("site", spark, "--check", "--diff", vllm_services=unshared)
    assert "--gpu-memory-utilization 0.81" in run


def test_the_doctor_explains_the_slow_vm(scenario):
    host = scenario.host("vm")
    hardware.change(host, utilization=95, clock=1400, power=199, generation=4, clock_limits=["sw_power_cap"])
    tokens = views.request(host, 8000, "/metrics")[1]
    run = scenario.fleet.run("doctor", host, doctor_load_seconds=2)
    assert titles(run) == [
        "CUDA graphs are off",
        "A GPU's PCIe link is narrow or slow",
        "A GPU's power limit is lowered",
        "The VM has a generic virtual CPU",
        "An endpoint is open to the network without a key",
        "BAR1 does not cover the GPU's memory, which rules out P2P over PCIe",
        "GPUs that share a model have no P2P",
        "The host is swapping (minor here)",
    ], run
    assert "Evidence: GPU 1 runs x4 at generation 4 under load" in run
    assert (run.changed, views.request(host, 8000, "/metrics")[1] != tokens) == (0, True)


@pytest.mark.slow
def test_the_doctor_finds_stuck_clocks_and_survives_a_broken_driver(scenario, spark):
    hardware.change(spark, utilization=95, clock=640, power=16, clock_limits=[])
    assert titles(scenario.fleet.run("doctor", spark, doctor_load_seconds=0)) == ["A busy GPU stays at a low clock"]
    hardware.change(spark, state="mismatched")
    assert titles(scenario.fleet.run("doctor", spark)) == ["The driver does not work"]
    hardware.change(spark, state=None, utilization=0)


def test_the_self_test_passes_fails_and_skips(scenario, spark):
    assert re.search(
        r"chat: memory +failed", scenario.fleet.run("selftest", spark, fails=True, doctor_load_seconds=0).output
    )
    hardware.change(spark, apps=[{"pid": views.engine_pid(spark, "chat"), "gpu": 0, "memory": 90000}])
    run = scenario.fleet.run("selftest", spark, doctor_load_seconds=0)
    assert dict(re.findall(r"-spark +(.+?) +(passed|skipped)  ", run.output)) == {
        **dict.fromkeys(["facts", "driver", "chat: answer", "chat: memory", "chat: page cache"], "passed"),
        **dict.fromkeys(["p2p", "chat: kernel"], "skipped"),
    }


@pytest.mark.slow
def test_dropping_can_be_switched_off_without_a_restart(scenario, spark):
    server = views.main_pid(spark, "chat")
    assert scenario.fleet.run("site", spark, spark_drop_page_cache=False).changed == 1
    assert spark.run("ls /run/*page-cache* /etc/systemd/system/*page-cache*", check=False).stdout == ""
    assert views.main_pid(spark, "chat") == server


@pytest.mark.slow
def test_a_wheel_that_the_driver_cannot_run_is_refused_before_it_is_installed(scenario, scratch):
    host, wheels = scenario.host("vm"), scratch / "wheels"
    hardware.change(host, driver="570.86.16", loaded="570.86.16")
    standin.wheel(wheels, "torch", "2.14.0+cu130", files={})
    runtime = {"wheel": str(standin.wheel(wheels, requires=["torch"])), "packages": ["torch==2.14.0+cu130"]}
    host.put(wheels, "/srv/wheels")
    services = {"chat": {"model": "/srv/model", "runtime": {**runtime, "python": pythons.OLDEST}}}
    environment = {**scenario.fleet.get(host, "vllm_environment"), "UV_FIND_LINKS": "/srv/wheels"}
    before = (host.run(f"ls {views.HOME}/envs").stdout, views.main_pid(host, "chat"))
    run = scenario.fleet.run("site", host, fails=True, vllm_services=services, vllm_environment=environment)
    assert "chat: CUDA 13.0 needs driver 580 or newer" in run
    assert (host.run(f"ls {views.HOME}/envs").stdout, views.main_pid(host, "chat")) == before


@pytest.mark.slow
def test_check_mode_predicts_a_cuda_build_on_a_machine_without_a_driver(scenario, scratch):
    host = scenario.host("vm")
    standin.repository(scratch / "repo")
    host.put(scratch / "repo", "/srv/vllm")
    hardware.change(host, driver=None, loaded=None)
    service = {"runtime": {"source": {"repo": "/srv/vllm"}, "cuda": "13.2"}, "model": "/srv/model"}
    run = scenario.fleet.run("site", host, "--check", vllm_services={"chat": service}, nvidia_driver_manage=False)
    assert "known only once the driver works" in run
