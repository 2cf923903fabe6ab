"""Fetching once, with real Docker, SSH and a registry. vLLM and the hub are the stand-ins."""

import json
import re
from collections import Counter

import pytest

from tests.rig import fleet, hosts, machine, standin, views
from tests.unit.models.world import write

HOME = views.HOME
WEIGHTS = f"{HOME}/models/acme/small/*/model.safetensors"
LOCAL = "~/my models/own"
# As a failing disk would: the node still takes the file for verified.
ROT = f"""python3 - {WEIGHTS} <<'END'
import os, sys
def entry():
    s = os.stat(sys.argv[1])
    return f"{HOME}/verified/{{s.st_ino}}-{{s.st_size}}-{{s.st_mtime_ns}}-{{s.st_ctime_ns}}-sha256"
before = entry()
with open(sys.argv[1], "r+b") as file:
    last = file.read()[-1]
    file.seek(-1, 2)
    file.write(bytes([last ^ 1]))
os.rename(before, entry())
END"""


@pytest.fixture(scope="module")
def hub(scenario, scratch):
    for seed, name in enumerate(("small", "other", "third")):
        write(scratch / name, standin.model(seed, size=3_000_000))
    return scenario.start_hub({f"acme/{name}": scratch / name for name in ("small", "other", "third")})


@pytest.fixture(scope="module")
def chat(scenario, scratch):
    standin.push(scenario.registry, "peers:nightly", scratch)
    image = f"{scenario.registry.address}/peers:nightly"
    return {"runtime": {"image": image}, "model": "acme/small", "speed": {"baseline": False}}


@pytest.fixture(scope="module")
def own(standin_runtime):
    """A service whose environment needs an index, and whose model is a folder on the node."""
    runtime = {**standin_runtime, "packages": ["six"]}
    return {"runtime": runtime, "model": LOCAL, "args": {"port": 8001}, "speed": {"baseline": False}}


@pytest.fixture(scope="module")
def nodes(scenario, own_fleet, hub, chat, own):
    """Three hosts after one run with one fork. The first has a second service."""
    found = [
        scenario.add_host(f"peer{number}", has="docker", user=user, fleet=own_fleet, hub=hub)
        for number, user in enumerate((hosts.USER, "root", "root"), 1)
    ]
    for host in found:
        serve(own_fleet, host, chat=chat)
    for name, content in standin.model(7).items():
        found[0].put(content, f"/home/{hosts.USER}/my models/own/{name}")
    serve(own_fleet, found[0], chat=chat, own=own)
    own_fleet.run("site", "--forks=1")
    yield found
    hosts.remove(*(host.name for host in found))


@pytest.fixture(scope="module")
def island(scenario, own_fleet, nodes, hub, own):
    """A bare host that reaches only the other nodes, and on which the SSH user has no root."""
    host = scenario.add_host("island", user=hosts.USER, fleet=own_fleet, hub=hub, wheels=False)
    cut_off(scenario, host)
    own_fleet.set(host, ansible_become=False)
    serve(own_fleet, host, own=own, hub={**own, "model": "acme/small", "args": {"port": 8002}})
    yield host
    host.remove()


def serve(own_fleet, host, **services):
    """Each under a name of its own, or they would be replicas and switch in turn."""
    named = {
        name: {**service, "args": {**service.get("args", {}), "served-model-name": f"{name}-{host.name}"}}
        for name, service in services.items()
    }
    own_fleet.set(host, vllm_services=named)


def hub_downloads(scenario, repository):
    log = scenario.registry.host.run(f"cat {scenario.hub.root}/requests.jsonl").stdout
    asked = [json.loads(line) for line in log.splitlines()]
    paths = (item["path"] for item in asked if item["method"] == "GET" and f"/{repository}/resolve/" in item["path"])
    return Counter(path.rpartition("/")[2] for path in paths)


def blob_downloads(scenario):
    """The size of each blob that a Docker has fetched, and how often."""
    log = scenario.registry.host.run("journalctl -u docker-registry -o cat").stdout
    return Counter(re.findall(r'"GET /v2/peers/blobs/(\S+) HTTP/\S+ 200 (\d+) "" "docker', log))


def offers(*nodes):
    return [host.name for host in nodes if not host.run("pgrep -x vllm-fleet-peer", check=False).rc]


def listening(host):
    return {line.split()[3] for line in host.run("ss -Hltn").stdout.splitlines() if "127.0.0." not in line}


def pins(own_fleet, host, service="chat"):
    record = own_fleet.lock(host)["pins"][service]
    return record["runtime"], record["models"]


def cut_off(scenario, host):
    host.run(f"ip route del default && ip route add unreachable {scenario.registry.host.address}")


def test_three_nodes_cost_one_download_of_each_file(scenario, own_fleet, nodes):
    assert hub_downloads(scenario, "acme/small")["model.safetensors"] == 1
    assert hub_downloads(scenario, "acme/small")["tokenizer.json"] == 1
    assert list(blob_downloads(scenario).values()) == [1, 1, 1]  # the configuration and two layers
    for host in nodes:
        assert views.complete(host, 8000)
    assert len({json.dumps(own_fleet.lock(host)["pins"]["chat"]).replace(host.name, "") for host in nodes}) == 1


def test_nothing_is_left_open(nodes):
    assert offers(*nodes) == []
    for host in nodes:
        assert listening(host) == {"0.0.0.0:22", "[::]:22"}
        assert host.run(f"grep -rl 'BEGIN PRIVATE KEY' {HOME}/jobs; ls {HOME}/copies", check=False).stdout == ""


@pytest.mark.slow
def test_a_copied_image_is_at_rest_and_has_not_drifted(own_fleet, nodes):
    copy = nodes[2]
    assert copy.run("docker inspect -f '{{.RepoDigests}}' $(docker images -q)").stdout == "[]\n"
    assert own_fleet.run("site", copy).changed == 0
    own_fleet.run("drift", copy)
    own_fleet.run("prune", copy, vllm_allow_delete=True)
    assert copy.run("docker images -q").stdout


def test_a_node_without_internet_or_root_is_provisioned_from_a_peer_outside_the_run(own_fleet, nodes, island):
    folders = [f"{HOME}/{name}" for name in ("agent", "jobs", "envs")]
    before = views.footprint(nodes[0], *folders)
    own_fleet.run("site", island, vllm_offline=True)
    assert views.complete(island, 8001)
    assert views.complete(island, 8002)
    assert pins(own_fleet, island, "own") == pins(own_fleet, nodes[0], "own")
    assert pins(own_fleet, island, "hub")[1] == pins(own_fleet, nodes[0])[1]
    assert views.footprint(nodes[0], *folders) == before
    assert offers(*nodes) == []


@pytest.mark.slow
def test_a_dropped_nightly_travels_and_a_dead_and_a_rotten_peer_give_way(scenario, own_fleet, nodes, island):
    first, second, third = nodes
    scenario.registry.host.run("rm -r /var/lib/docker-registry/docker/registry/v2/repositories/peers/_manifests")
    third.run(f"systemctl stop vllm-fleet-chat && docker rmi -f $(docker images -q) && rm {WEIGHTS}")
    island.container.kill()
    second.run(ROT)  # it is asked before the first, which is busy giving the image
    run = own_fleet.run("site", third)
    second.run(ROT)
    own_fleet.set(island, vllm_peers=False)
    assert f"This host cannot copy from {island.name}" in run
    assert f"could not be copied from {second.name}: its model.safetensors does not have the pinned hash" in run
    assert f"acme/small: copies it from {first.name}" in run
    assert hub_downloads(scenario, "acme/small")["model.safetensors"] == 1
    assert views.complete(third, 8000)
    assert offers(*nodes) == []


@pytest.mark.slow
def test_another_node_fetches_if_the_first_cannot_and_a_dead_host_stops_none(scenario, own_fleet, nodes, island, chat):
    first, second, third = nodes
    first.run(f"ip route add unreachable {scenario.registry.host.address}")
    for host in nodes:
        serve(own_fleet, host, chat={**chat, "model": "acme/other"})
    try:
        run = own_fleet.run("site", *nodes, island, "--forks=1", fails=True)
    finally:
        first.run(f"ip route del unreachable {scenario.registry.host.address}")
    assert f"{third.name}: acme/other: waits for {first.name}" in run
    assert f"{first.name}: acme/other: copies it from {second.name}" in run
    assert hub_downloads(scenario, "acme/other")["model.safetensors"] == 1
    assert f"{island.name} (unreachable)" in run
    for host in nodes:
        assert "acme/other" in views.served(host, 8000)["root"]
        assert re.search(rf"(?m)^{host.name} +chat .* verified", run.output)


@pytest.mark.slow
def test_behind_a_firewall_a_node_fetches_at_once(scenario, own_fleet, nodes, chat):
    first, second, _ = nodes
    first.run(f"ip route add blackhole {second.address}")
    for host in (first, second):
        serve(own_fleet, host, chat={**chat, "model": "acme/third"})
    scenario.registry.host.put(json.dumps({"rate": 100_000}), f"{scenario.hub.root}/hub.json")
    try:
        process = own_fleet.launch("site", first, second, "--forks=1")
        machine.wait_until(
            lambda: hub_downloads(scenario, "acme/third")["model.safetensors"] == 2, "it did not fetch.", 300
        )
        assert first.run(f"ls -d {HOME}/models/acme/third/[!.]*", check=False).rc  # it is still downloading
        assert offers(*nodes) == []
    finally:
        scenario.registry.host.put("{}", f"{scenario.hub.root}/hub.json")
        first.run(f"ip route del blackhole {second.address}")
    run = fleet.Run(*reversed((process.communicate(timeout=600)[0], process.returncode)))
    assert (run.rc, f"This host cannot copy from {first.name}" in run, "vllm_peer_ports" in run) == (0, True, True), run


@pytest.mark.slow
def test_a_copy_outlives_a_killed_controller_and_then_closes(own_fleet, nodes, chat):
    third = nodes[2]
    serve(own_fleet, third, chat={**chat, "model": "acme/third"})
    process = own_fleet.launch("site", third)
    next(line for line in process.stdout if "copies it from" in line)
    fleet.kill(process)
    machine.wait_until(lambda: not offers(*nodes), "an offer is still open.", 60)
    assert third.run(f"ls {HOME}/models/acme/third/*/model.safetensors").stdout


@pytest.mark.slow
def test_a_cut_off_node_finds_its_peers_unasked_and_is_told_what_cannot_travel(scenario, own_fleet, nodes, hub, chat):
    source = {"source": {"repo": "/srv/repo", "ref": "main"}, "packages": ["six"]}
    built = {"runtime": source, "model": "acme/third", "speed": {"baseline": False}}
    host = scenario.add_host("remote", fleet=own_fleet, hub=hub, wheels=False)
    try:
        host.install("git")
        cut_off(scenario, host)
        serve(own_fleet, host, chat=chat)
        assert "Debian packages are not copied from peers" in own_fleet.run("site", host, fails=True)

        standin.repository(repo := own_fleet.folder.with_name("repo"))
        nodes[1].put(repo, "/srv/repo")
        for node in (nodes[1], host):
            serve(own_fleet, node, built=built)
        own_fleet.run("site", nodes[1], host)
        assert views.complete(host, 8000)
        assert pins(own_fleet, host, "built") == pins(own_fleet, nodes[1], "built")
    finally:
        own_fleet.set(host, vllm_peers=False, vllm_services=None)
        host.remove()


@pytest.mark.slow
def test_images_travel_between_the_classic_and_the_containerd_store(scenario, own_fleet, nodes, hub, chat, scratch):
    pair = [scenario.add_host(name, "trixie", fleet=own_fleet, hub=hub) for name in ("containerd1", "containerd2")]
    classic = nodes[2]
    standin.push(scenario.registry, "stores:one", scratch, ("vllm",))
    pulled = {**chat, "runtime": {"image": f"{scenario.registry.address}/stores:one"}}
    try:
        for host in pair:
            host.put(json.dumps({"features": {"containerd-snapshotter": True}}), "/etc/docker/daemon.json")
            serve(own_fleet, host, chat=chat, pulled={**pulled, "args": {"port": 8001}})
        own_fleet.run("site", *pair)
        serve(own_fleet, classic, chat=pulled)
        assert f"stores:one: copies it from {pair[0].name}" in own_fleet.run("site", classic)
        for host in pair:
            assert "io.containerd.snapshotter" in host.run("docker info").stdout
            assert pins(own_fleet, host)[0] == pins(own_fleet, nodes[0])[0]
            assert pins(own_fleet, host, "pulled")[0] == pins(own_fleet, classic)[0]
        log = scenario.registry.host.run("journalctl -u docker-registry -o cat").stdout
        assert set(Counter(re.findall(r'"GET /v2/stores/blobs/(\S+) HTTP/\S+ 200 \d{6,}', log)).values()) == {1}
        assert own_fleet.run("site", *pair, classic).changed == 0
        own_fleet.run("drift", *pair, classic)
    finally:
        hosts.remove(*(host.name for host in pair))
