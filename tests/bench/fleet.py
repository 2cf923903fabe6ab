"""What an unchanged run costs on many hosts, each with a stand-in server."""

import contextlib
import os
import shutil
import statistics
import tempfile
import threading
from pathlib import Path

import yaml
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import processes

from tests.bench import node, setup
from tests.rig import hosts, prepared, standin
from tests.rig.fleet import Fleet

SIZES = (1, 10, 20)
ROUNDS = 11


def measure():
    names = [f"bench-{number:02}" for number in range(SIZES[-1])]
    try:
        with tempfile.TemporaryDirectory() as scratch, setup.small_model_hub() as hub:
            return list(_measure(names, hub, Path(scratch)))
    finally:
        hosts.remove(*names)


def _measure(names, hub, scratch):
    fleet, ping = Fleet(scratch / "inventory"), scratch / "ping.yml"
    ping.write_text(node.PING)
    service = {"runtime": {"wheel": str(standin.wheel(scratch))}, "model": "acme/small", "speed": {"baseline": False}}
    environment = {**hosts.node_environment(), "HF_ENDPOINT": hub.url}
    for name in names:
        host = hosts.start(name, image=prepared.having("tools"))
        fleet.add(host, vllm_environment=environment, vllm_services={"chat": service})
    fleet.run("site")
    yield from node.unchanged(fleet, ping, f"{len(names)} hosts", 4, len(names))

    fleets = [_first(fleet, size, scratch) for size in SIZES]
    rounds = [[_cost(part) for part in fleets] for _ in range(ROUNDS)]
    for index, (what, unit) in enumerate((("CPU time", "s"), ("memory", "MB"))):
        costs = [statistics.median(costs[place][index] for costs in rounds) for place in range(len(SIZES))]
        shown = ", ".join(f"{cost:.1f}" for cost in costs)
        # Within each round, since a core's speed drifts from one to the next.
        ratios = [(large[index] / SIZES[2]) / (small[index] / SIZES[1]) for _, small, large in rounds]
        figures = f"{shown} {unit} for 1, 10, 20; rounds: {min(ratios):.2f} to {max(ratios):.2f}"
        yield f"the controller's {what} per host, at 20 / at 10 ({figures})", statistics.median(ratios), 1


def _first(fleet, count, scratch):
    """An inventory of its own, since a limit would still leave the others' variables to be read."""
    part = Fleet(shutil.copytree(fleet.folder, scratch / f"first-{count}"))
    every = yaml.safe_load((fleet.folder / "hosts.yml").read_text())["all"]["hosts"]
    part.write(part.folder / "hosts.yml", {"all": {"hosts": dict(list(every.items())[:count])}})
    return part


def _cost(fleet):
    """The CPU seconds and the peak memory of ansible-playbook with all of its workers."""
    process, peak, done = fleet.launch("site"), [0], threading.Event()

    def watch():
        while not done.wait(0.25):
            peak[0] = max(peak[0], sum(_memory(item.pid) for item in processes.tree([process.pid])))

    watcher = threading.Thread(target=watch)
    watcher.start()
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    done.set()
    watcher.join()
    process.returncode = status
    assert status == 0, output
    return usage.ru_utime + usage.ru_stime, peak[0] / 1e6


def _memory(pid):
    """Shared pages count once."""
    with contextlib.suppress(OSError, StopIteration):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        return 1024 * int(next(line for line in lines if line.startswith("Pss:")).split()[1])
    return 0
