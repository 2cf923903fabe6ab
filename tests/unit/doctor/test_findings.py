from dataclasses import replace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.logs.stopwatch import PHASES
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations.doctor import report
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations.doctor.causes import (
    CAUSES,
    Evidence,
    ExaminedServer,
    ExaminedStart,
)
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations.doctor.findings import graph_lines
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state.starts import Start
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.hardware.model import (
    Card,
    Cpu,
    Driver,
    Hardware,
    PciDevice,
    PcieLink,
)

GIB = 1 << 30
X16 = PcieLink(16, 4, 16, 4)
FULL = "Capturing CUDA graphs (decode, FULL): 100%|██| 7/7"
PIECEWISE = "Capturing CUDA graphs (mixed prefill-decode, PIECEWISE):  9%|▉| 1/11"
OVERRIDE = (
    "WARNING CUDAGraphMode.FULL_AND_PIECEWISE is not supported with spec-decode; setting cudagraph_mode=PIECEWISE"
)
CARD = {"memory": 24 * GIB, "bar1": 32 * GIB, "link": X16, "clock": 1900, "max_clock": 2100, "utilization": 95}
CARD |= {"power": 300, "power_limit": 350, "default_power_limit": 350}


def seen(card=None, machine=None, args=None, log=f"{PIECEWISE}\r{FULL}", server=None, **more):
    """A healthy pair of GPUs with a busy server across them, but for what is given. `card` is about the second."""
    cards = [Card("0", address="a", **CARD), Card("1", address="b", **CARD | (card or {}))]
    hardware = Hardware(
        cards=cards,
        pci_gpus=[PciDevice(address, link=X16, numa_node=0) for address in "ab"],
        p2p={"0-1": "OK", "1-0": "OK"},
        driver=Driver("working"),
        cpu=Cpu("AMD EPYC 7J13", has_avx2=True, numa_nodes={"0": "0-31", "1": "32-63"}),
        memory=121 * GIB,
    )
    flags = {"host": "127.0.0.1", "port": 8000, **(args or {})}
    chat = replace(ExaminedServer("chat", flags, ["0", "1"], graph_lines=graph_lines(log)), **server or {})
    return Evidence(
        replace(hardware, **machine or {}), **{"samples": cards, "servers": [chat], "p2p_works": True} | more
    )


def speculation(drafts, drafted, accepted):
    counts = {"drafts": drafts, "draft_tokens": drafted, "accepted_tokens": accepted}
    return {"metrics": {f"spec_decode_num_{name}_total": count for name, count in counts.items()}}


def started(seconds, kind="vm", vllm="0.36.0", is_first=False):
    return Evidence(Hardware(kind=kind), starts=[ExaminedStart("chat", Start(0, seconds, vllm), is_first)])


FAULTS = [
    ("slow-start", started({"waiting": 900, "imports": 9, "weights": 63}), "1m12s (imports 9s, weights 1m03s); the"),
    ("driver-not-working", seen(machine={"driver": Driver("mismatched", "NVML mismatch")}), "mismatched: NVML"),
    ("stuck-clocks", seen({"clock": 640, "power": 17}), "GPU 1 runs at 640 of 2100 MHz at 95% load and 17 W"),
    ("overheating", seen({"clock": 900, "clock_limits": ["sw_thermal_slowdown"], "temperature": 91}), "91 °C"),
    ("power-cap", seen({"power_limit": 150, "power": 149, "clock": 700}), "150 W of its usual 350"),
    ("narrow-link", seen({"link": PcieLink(4, 4, 4, 4)}), "x4 at generation 4 under load; it could do x16"),
    ("narrow-link", seen({"link": PcieLink(16, 1, 16, 4)}), "x16 at generation 1 under load"),
    ("narrow-link", seen({"link": PcieLink(1, 1, 4, 3)}, samples=[]), "x4 at generation 3 at best"),
    ("small-bar1", seen({"bar1": 256 << 20}), "GPU 1 has 256 MiB of BAR1 for 24576 MiB"),
    ("p2p-broken", seen(p2p_works=False, p2p_detail="0 to 1 gave zeros."), "OK for 1-0, and the proof failed: 0 to 1"),
    ("p2p-unproven", seen(p2p_works=None), "OK for 0-1"),
    ("no-p2p", seen(machine={"p2p": {"0-1": "CNS", "1-0": "CNS"}}, p2p_works=None), "CNS for 0-1"),
    ("generic-cpu", seen(machine={"kind": "vm", "cpu": Cpu("Common KVM processor", has_avx2=False)}), "without AVX2"),
    ("remote-memory", seen(server={"memory_by_node": {"0": GIB, "1": 9 * GIB}}), "9.7 GB of 10.7 GB away from node 0"),
    ("swapping", seen(swap_rate=40e6), "40 MB/s are moving"),
    ("swapping", seen(server={"swapped": 2 * GIB}), "chat has 2.1 GB there"),
    ("eager-mode", seen(args={"enforce-eager": True}, log=""), "has enforce-eager"),
    ("eager-mode", seen(args={"compilation-config": {"cudagraph_mode": "none"}}, log=""), "cudagraph_mode NONE"),
    ("eager-mode", seen(log="INFO Cudagraph is disabled under eager mode"), "logged: INFO Cudagraph is disabled"),
    ("piecewise-graphs", seen(log=f"{OVERRIDE}\n{PIECEWISE}"), "not supported with spec-decode"),
    ("piecewise-graphs", seen(log=PIECEWISE), "logged: Capturing CUDA graphs (mixed prefill-decode, PIECEWISE)"),
    ("piecewise-graphs", seen(args={"compilation-config": {"cudagraph_mode": "PIECEWISE"}}, log=""), "has cudagraph"),
    ("poor-speculation", seen(server=speculation(500, 1000, 210)), "210 of 1000 drafted tokens (21%)"),
    ("open-endpoint", seen(args={"host": "0.0.0.0"}), "chat listens on 0.0.0.0, port 8000"),
    ("low-reserve", seen(machine={"kind": "spark"}, args={"gpu-memory-utilization": 0.9}), "12 of its 121 GiB"),
]


@pytest.mark.parametrize(("cause", "evidence", "words"), FAULTS, ids=[cause for cause, _, _ in FAULTS])
def test_each_fault_gives_its_own_finding_and_no_other(cause, evidence, words):
    (found,) = report.diagnose(evidence, 16)
    assert found.cause == cause
    assert words in found.evidence[0]


@pytest.mark.parametrize(
    ("phase", "case", "said", "unsaid"),
    [
        ("weights", {"kind": "spark", "vllm": "0.15.1rc1.dev0"}, "Move to vLLM 0.34", "NVMe"),
        ("weights", {"kind": "spark", "vllm": "0.34.0"}, "vllm-fleet tune chat --for start", "Move to"),
        ("weights", {"kind": "spark", "vllm": ""}, "tune chat", "Move to"),
        ("weights", {"vllm": "0.15.1"}, "NVMe", "Move to"),
        ("compile", {"is_first": True}, "The next one", "should have"),
        ("compile", {}, "should have saved", "The next one"),
    ],
)
def test_the_largest_phase_gets_the_remedy_for_this_machine(phase, case, said, unsaid):
    (found,) = report.diagnose(started({"imports": 30, phase: 31}, **case), 16)
    assert (said in found.fix, unsaid in found.fix) == (True, False)


@pytest.mark.parametrize("is_first", [True, False])
def test_every_phase_has_a_remedy(is_first):
    for phase in PHASES.keys() - {"waiting"}:
        assert report.diagnose(started({phase: 60}, is_first=is_first), 16)[0].fix != CAUSES["slow-start"].fix


def test_every_cause_can_be_found():
    assert {cause for cause, _, _ in FAULTS} == set(CAUSES)


@pytest.mark.parametrize(
    "evidence",
    [
        seen(),
        seen({"link": PcieLink(8, 1, 16, 4), "clock": 210, "utilization": 0}),
        seen({"link": PcieLink(8, 4, 8, 4)}, {"kind": "vm"}),
        seen({"link": PcieLink(1, 1, 16, 1)}, {"kind": "spark"}, {"gpu-memory-utilization": 0.8}),
        seen({"bar1": 256 << 20}, {"links": {"0-1": "NV4"}}, p2p_works=None),
        seen({"bar1": 256 << 20}, server={"gpus": ["1"]}, p2p_works=None),
        seen(log=PIECEWISE, server={"generates": False}),
        seen(args={"enforce-eager": True}, server={"gpus": []}),
        seen(server=speculation(500, 1000, 800)),
        seen(server=speculation(5, 10, 0)),
        seen(args={"host": "0.0.0.0"}, server={"has_key": True}),
        seen(args={"host": "0.0.0.0"}, server={"has_api": False}),
        seen(args={"host": "::1"}),
        Evidence(Hardware()),
        started({"waiting": 900, "imports": 9}),
    ],
)
def test_what_only_looks_like_a_fault(evidence):
    assert report.diagnose(evidence, 16) == []


def test_the_likeliest_cause_comes_first_and_weighs_what_it_costs_here():
    faults = {"card": {"link": PcieLink(4, 4, 4, 4), "power_limit": 200}, "log": PIECEWISE, "args": {"host": "::"}}
    across, alone = seen(**faults), seen(**faults, server={"gpus": ["1"]})
    order = ["piecewise-graphs", "narrow-link", "power-cap", "open-endpoint"]
    assert [item.cause for item in report.diagnose(across, 16)] == order
    assert [item.cause for item in report.diagnose(alone, 16) if not item.is_minor] == order[:1] + order[2:]


def test_what_could_not_be_judged_is_said():
    said = list(report.unjudged(seen({"utilization": 0}, args={"speculative-config": {}}, log="")))
    assert [words in text for words, text in zip(("GPU 1", "0 drafts", "CUDA graphs"), said, strict=True)] == [True] * 3
