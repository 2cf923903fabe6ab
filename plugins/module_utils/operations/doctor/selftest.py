"""What only real hardware can show of the collection's own work. A check passes, fails, or says why it cannot."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ...artifacts.cuda import architectures
from ...client.health.outcomes import Failed, NotPassed, Skipped
from ...client.health.report import Check
from ...common import commands, humanize
from ...common.errors import FleetError
from ...provision.driver import holds
from ...serving import sandbox
from ...serving.control import run_state
from ...serving.control.servers import check_running
from ...serving.control.startup import server_processes
from ...serving.state import journal
from ...serving.state.journal import Entry
from ...serving.state.revisions import account
from ...serving.supervisors.choice import supervisor_of
from ...system import apt, docker, gpus, page_cache, processes
from ...system.hardware import facts
from ...system.hardware.model import Hardware
from ...system.layout import Node
from .examination import p2p_verdict

KERNEL = r"""
#include <cstdio>
__global__ void square(int* values) { values[threadIdx.x] = threadIdx.x * threadIdx.x; }
int main() {
  int count = 0, values[32] = {}, *device;
  cudaError_t error = cudaGetDeviceCount(&count);
  for (int gpu = 0; gpu < count && !error; gpu++) {
    if ((error = cudaSetDevice(gpu)) || (error = cudaMalloc(&device, sizeof values))) break;
    square<<<1, 32>>>(device);
    if ((error = cudaGetLastError())) break;
    if ((error = cudaMemcpy(values, device, sizeof values, cudaMemcpyDeviceToHost))) break;
    if (values[31] != 961) return printf("GPU %d computed %d, not 961\n", gpu, values[31]), 1;
  }
  if (error) return puts(cudaGetErrorString(error)), 1;
  printf("%d\n", count);
}
"""


def run(node: Node) -> list[Check]:
    return [_outcome(name, check) for name, check in _checks(node, facts.read())]


def _checks(node: Node, hardware: Hardware) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "facts", partial(_facts, hardware)
    yield "driver", partial(_driver, node, hardware)
    yield "p2p", partial(_p2p, node, hardware)
    for name, entry in journal.read(node).current.started.items():
        yield f"{name}: answer", partial(_answer, node, entry)
        if entry.launch.gpus != []:
            yield f"{name}: memory", partial(_memory, node, entry, hardware)
            if entry.launch.container:
                yield f"{name}: container", partial(_container, entry, hardware)
            else:
                yield f"{name}: kernel", partial(_kernel, entry)
            if hardware.kind == "spark":
                yield f"{name}: page cache", partial(_page_cache, node, name)


def _outcome(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, "passed", check())
    except NotPassed as outcome:
        return Check(name, outcome.status, " ".join(str(outcome).split()))
    except (FleetError, OSError) as error:
        return Check(name, "failed", " ".join(str(error).split()))


def _facts(hardware: Hardware) -> str:
    on_bus = {item.address for item in hardware.own_gpus}
    if not (hardware.cards or on_bus):
        raise Skipped("there is no NVIDIA GPU")
    if hardware.kind != "container" and (odd := on_bus ^ {card.address for card in hardware.cards}):
        raise Failed(f"nvidia-smi and the PCI bus disagree about {', '.join(sorted(odd))}")
    if unread := [card.index for card in hardware.cards if not (card.compute_capability and card.max_clock)]:
        raise Failed(f"the capability or the clocks of GPU {', '.join(unread)} could not be read")
    return f"{hardware.kind} with {', '.join(card.name for card in hardware.cards)}"


def _driver(node: Node, hardware: Hardware) -> str:
    driver = hardware.driver
    if driver.state == "missing" and not hardware.own_gpus:
        raise Skipped("there is no NVIDIA GPU")
    if driver.state != "working":
        raise Failed(f"it is {driver.state}. {driver.said}")
    if hardware.kind in ("spark", "container"):
        return f"{driver.version} works, and is left unpinned"
    if driver.module_version != driver.version:
        raise Failed(f"{driver.version} runs, and the next boot would load {driver.module_version or 'none'}")
    if not apt.is_present():
        return f"{driver.version} works, and the next boot loads the same. Without apt, upgrades can replace it"
    if holds.lacking(node):
        raise Failed("unattended upgrades could replace it under the servers. Run site.yml")
    return f"{driver.version} works, the next boot loads the same, and unattended upgrades leave it alone"


def _p2p(node: Node, hardware: Hardware) -> str:
    works, message = p2p_verdict(node, hardware)
    if works is None:
        raise Skipped(
            "there is no second GPU" if len(hardware.cards) < 2 else "P2P has no current proof; set nvidia_p2p_prove"
        )
    if not works:
        raise Failed(message)
    return message


def _answer(node: Node, entry: Entry) -> str:
    launch = entry.launch
    if launch.head:
        raise Skipped(f"it is a rank of {launch.head}, which answers for it")
    report = check_running(node, entry, quick=True)
    if launch.expectation.is_gateway and all(check.status == "skipped" for check in report.checks):
        raise Skipped("; ".join(check.detail for check in report.checks))
    if not report.verified:
        raise Failed("; ".join(map(str, report.failures)) or report.summary)
    return report.summary


def _memory(node: Node, entry: Entry, hardware: Hardware) -> str:
    """A switch relies on this to see that a GPU is free again."""
    if hardware.kind == "container" or not hardware.pci_gpus:
        raise Skipped("nvidia-smi cannot show process IDs in a container or under WSL")
    seen = run_state.observe_one(supervisor_of(node), node, entry)
    pids = {process.pid for process in server_processes(entry.launch.name, seen.pid)} if seen.unit else set()
    if not (held := [tenant for tenant in gpus.tenants() if tenant.pid in pids]):
        raise Failed("nvidia-smi lists none of its processes")
    return f"nvidia-smi shows it on {humanize.count(len({tenant.gpu_uuid for tenant in held}), 'GPU')}"


def _container(entry: Entry, hardware: Hardware) -> str:
    """A daemon-reload would be the real test, and would take the GPUs from other people's containers."""
    name, own = entry.launch.container, gpus.chosen(list(map(gpus.of_card, hardware.cards)), entry.launch.gpus)
    listed = commands.run(["docker", "exec", name, "nvidia-smi", "-L"], timeout=60).splitlines()
    given = {item["PathOnHost"] for item in docker.inspect("containers", name)["HostConfig"].get("Devices") or []}
    cards = [path for path in given if re.fullmatch(r"/dev/nvidia\d+", path)]
    if not given >= {"/dev/nvidiactl", "/dev/nvidia-uvm"} or len(cards) < len(own):
        raise Failed(
            "`systemctl daemon-reload` would take away its GPUs. Its --device options name: "
            f"{', '.join(sorted(given)) or 'none'}"
        )
    return f"it sees {humanize.count(len(listed), 'GPU')}, and keeps them through `systemctl daemon-reload`"


def _kernel(entry: Entry) -> str:
    launch = entry.launch
    if not (targets := launch.env.get(architectures.FLASHINFER, "").replace(".", "").split()) or not launch.cuda:
        raise Skipped("its runtime has no toolkit")
    if processes.available_memory() < sandbox.HEADROOM:
        raise Skipped("too little memory is free")
    user = account(launch)
    with tempfile.TemporaryDirectory(prefix="vllm-fleet-") as folder:
        Path(folder, "square.cu").write_text(KERNEL)
        os.chown(folder, user.pw_uid, -1)
        flags = [f"-gencode=arch=compute_{target},code=sm_{target}" for target in targets]
        as_server = sandbox.python_in_environment(launch, sandbox.MEMORY_CAP, launch.env)[:-1]  # without the Python
        commands.run([*as_server, "nvcc", *flags, "square.cu", "-o", "square"], cwd=Path(folder))
        try:
            count = commands.run([*as_server, "./square"], cwd=Path(folder), timeout=120)
        except commands.CommandError as error:
            raise (Skipped if "out of memory" in error.output else Failed)(f"it compiled, and then: {error}") from None
    cards = humanize.count(int(count), "GPU")
    return f"compiled for {launch.env[architectures.FLASHINFER]}, it computed correctly on {cards}"


def _page_cache(node: Node, name: str) -> str:
    if not page_cache.SOCKET.path.exists():
        raise Skipped("spark_drop_page_cache is off, or site.yml has not run")
    if not (match := re.search(r"vllm-fleet: (.*drop.* page cache.*)", supervisor_of(node).start_log(name))):
        raise Skipped("its log no longer shows it, or it started before that was set up")
    if match[1] != page_cache.DROPPED:
        raise Failed(match[1])
    return "it was dropped before the start"
