"""What the doctor knows. A weight orders the findings: roughly, how much of a slowdown the cause can explain."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...serving.state.starts import Start
from ...system.hardware.model import Card, Hardware

CLUB = "https://github.com/noonghunna/club-3090"
PCIE_GUIDE = f"{CLUB}/blob/master/docs/PCIE_P2P.md"


@dataclass(frozen=True)
class Cause:
    weight: int
    title: str
    fix: str
    source: str


@dataclass(frozen=True)
class Symptom:
    cause: str
    evidence: str
    is_minor: bool = False  # here it costs little, as a narrow link does to a model on one GPU
    fix: str = ""  # in place of its cause's

    @property
    def weight(self) -> float:
        return CAUSES[self.cause].weight / (4 if self.is_minor else 1)


CAUSES = {
    "driver-not-working": Cause(
        100,
        "The driver does not work",
        "Run site.yml, which installs a missing driver and says when a reboot is due. If nvidia-smi hangs or fails, "
        "read `dmesg | grep NVRM`.",
        "https://docs.nvidia.com/deploy/xid-errors/",
    ),
    "stuck-clocks": Cause(
        95,
        "A busy GPU stays at a low clock",
        "Undo a clock lock with `nvidia-smi -rgc`. On a Spark, unplug the power for a few minutes; if it stays "
        "near 30 W, the unit is faulty.",
        "https://github.com/Blackwellboy/model-serving-minefield/issues/55",
    ),
    "eager-mode": Cause(
        90,
        "CUDA graphs are off",
        "Remove enforce-eager, and a cudagraph_mode of NONE. To save memory, lower max-cudagraph-capture-size instead.",
        "vLLM 0.35.0, vllm/config/vllm.py",
    ),
    "swapping": Cause(
        85,
        "The host is swapping",
        "Stop other work or add memory. On a Spark, lower gpu-memory-utilization.",
        "https://github.com/Entrpi/qwen3.5-122B-A10B-on-spark",
    ),
    "piecewise-graphs": Cause(
        80,
        "Only piecewise CUDA graphs are in use",
        "Set compilation-config's cudagraph_mode to FULL_AND_PIECEWISE. If vLLM overrides it, change what its warning "
        "names: usually the attention-backend together with speculation.",
        f"{CLUB}/blob/master/BENCHMARKS.md",
    ),
    "p2p-broken": Cause(
        75,
        "The driver reports P2P support, but P2P does not work",
        "Fix what the preflight of nvidia_p2p reports, or keep NCCL_P2P_DISABLE=1. See docs/machines/p2p.md.",
        f"{CLUB}/issues/922",
    ),
    "overheating": Cause(
        72, "A GPU is throttled because it is too hot", "Clean or improve its cooling.", "nvidia-smi's manual"
    ),
    "narrow-link": Cause(
        70,
        "A GPU's PCIe link is narrow or slow",
        "Move the card to a slot with 8 or 16 lanes from the CPU, and check risers and the firmware's link speed.",
        PCIE_GUIDE,
    ),
    "poor-speculation": Cause(
        65,
        "Most speculated tokens are thrown away",
        "Lower num_speculative_tokens, or remove speculative-config.",
        "vLLM 0.35.0, vllm/v1/spec_decode/metrics.py",
    ),
    "power-cap": Cause(
        60,
        "A GPU's power limit is lowered",
        "Raise or remove nvidia_driver_power_limit, or whatever runs `nvidia-smi -pl`.",
        "nvidia-smi's manual",
    ),
    "generic-cpu": Cause(
        55,
        "The VM has a generic virtual CPU",
        "Set its CPU type to host (on Proxmox: `qm set ID --cpu host`), then shut the VM down and start it.",
        "proxmox/qemu-server, src/PVE/QemuServer/CPUConfig.pm",
    ),
    "low-reserve": Cause(
        50,
        "The Spark may freeze",
        "Lower gpu-memory-utilization.",
        "https://github.com/NVIDIA/open-gpu-kernel-modules/issues/1358",
    ),
    "remote-memory": Cause(
        45,
        "A server's memory is on another NUMA node than its GPUs",
        "Set numa-bind in the service's args, or one NUMA node for each socket in the firmware (NPS1).",
        PCIE_GUIDE,
    ),
    "open-endpoint": Cause(
        42,
        "An endpoint is open to the network without a key",
        "Give the service an api_key, or set its host to 127.0.0.1.",
        "https://docs.vllm.ai/en/latest/usage/security/",
    ),
    "small-bar1": Cause(
        40,
        "BAR1 does not cover the GPU's memory, which rules out P2P over PCIe",
        "Enable Above 4G Decoding and Resizable BAR in the firmware (of the hypervisor, for a VM). An early 3090 needs "
        "a newer VBIOS.",
        PCIE_GUIDE,
    ),
    "p2p-unproven": Cause(
        35,
        "The driver reports P2P support, but P2P has not been tested",
        "Set nvidia_p2p_prove and run site.yml. See docs/machines/p2p.md.",
        PCIE_GUIDE,
    ),
    "no-p2p": Cause(
        30,
        "GPUs that share a model have no P2P",
        "P2P makes them about 10% faster. See docs/machines/p2p.md.",
        PCIE_GUIDE,
    ),
    "slow-start": Cause(5, "A server starts slowly", "See docs/how-to/tune.md.", "slow_starts.py"),
}


# What the doctor has seen on a node.

BUSY = 50  # per cent


@dataclass(frozen=True)
class ExaminedServer:
    name: str
    args: dict[str, Any]
    gpus: list[str] = field(default_factory=list)  # the indexes of those that it works on
    has_key: bool = False
    has_api: bool = True  # a further rank of a model across nodes has none
    generates: bool = True
    graph_lines: list[str] = field(default_factory=list)  # what its start logged about CUDA graphs
    metrics: dict[str, float] = field(default_factory=dict)
    memory_by_node: dict[str, int] = field(default_factory=dict)
    swapped: int = 0


@dataclass(frozen=True)
class ExaminedStart:
    name: str
    start: Start  # the service's latest
    is_first: bool  # with its present settings


@dataclass(frozen=True)
class Evidence:
    hardware: Hardware
    samples: list[Card] = field(default_factory=list)  # of every GPU, several times
    servers: list[ExaminedServer] = field(default_factory=list)
    swap_rate: float = 0  # bytes a second, in and out
    p2p_works: bool | None = None  # None: no proof that still holds
    p2p_detail: str = ""
    starts: list[ExaminedStart] = field(default_factory=list)

    def under_load(self, card: Card) -> list[Card]:
        return [item for item in self.samples if item.index == card.index and (item.utilization or 0) >= BUSY]

    @property
    def sharing(self) -> list[Card]:
        """The GPUs that a model spans. Without servers, those that one could."""
        spans = [server.gpus for server in self.servers] or [[card.index for card in self.hardware.cards]]
        return [card for card in self.hardware.cards if any(card.index in span and span[1:] for span in spans)]
