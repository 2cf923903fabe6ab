"""The doctor's findings about a machine and its servers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from ...common import humanize
from ...common.humanize import GIB
from ...serving.sizing import reserve
from ...system.hardware.model import Card
from ...system.ports import is_loopback
from .causes import Evidence, ExaminedServer, Symptom

GENERIC_CPU = re.compile(r"QEMU Virtual CPU|Common KVM processor|Common 32-bit KVM|^kvm64|^qemu64")
FEWEST_LANES = 8
SWAP_RATE = 1_000_000


def of_machine(seen: Evidence) -> Iterator[Symptom]:
    hardware, driver, cpu = seen.hardware, seen.hardware.driver, seen.hardware.cpu
    if driver.state != "working" and (driver.state != "missing" or hardware.own_gpus):
        yield Symptom("driver-not-working", f"it is {driver.state}" + (f": {driver.said}" if driver.said else ""))
    for card in hardware.cards:
        yield from _speed(card, seen.under_load(card))
        if hardware.kind != "spark":  # its GPU is no PCIe card, whatever it reports
            yield from _link(seen, card)
    yield from _p2p(seen)
    if hardware.kind == "vm" and (GENERIC_CPU.search(cpu.model) or cpu.has_avx2 is False):
        yield Symptom("generic-cpu", cpu.model + (", without AVX2" if cpu.has_avx2 is False else ""))
    held = [
        f"{server.name} has {humanize.size(server.swapped)} there"
        for server in seen.servers
        if server.swapped > GIB / 4
    ]
    moving = [f"{humanize.size(seen.swap_rate)}/s are moving"] if seen.swap_rate > SWAP_RATE else []
    if held or moving or hardware.swap_used > GIB:
        parts = [f"{humanize.size(hardware.swap_used)} of swap are in use", *held, *moving]
        yield Symptom("swapping", "; ".join(parts), is_minor=not (held or moving))


def _speed(card: Card, busy: list[Card]) -> Iterator[Symptom]:
    limits = {reason for sample in busy for reason in sample.clock_limits}
    best = max(busy, key=lambda sample: sample.clock, default=card)
    clock = f"{best.clock} of {card.max_clock} MHz at {best.utilization}% load and {best.power:.0f} W"
    if 0 < card.power_limit < 0.95 * card.default_power_limit:
        message = f"GPU {card.index} may draw {card.power_limit:.0f} W of its usual {card.default_power_limit:.0f}"
        is_minor = card.power_limit >= 0.75 * card.default_power_limit  # decoding hardly notices
        yield Symptom("power-cap", message + (f", and runs at {clock}" if busy else ""), is_minor)
    if any("thermal" in reason for reason in limits):
        yield Symptom("overheating", f"GPU {card.index} is at {best.temperature} °C, and runs at {clock}")
    elif busy and 0 < best.clock < card.max_clock / 2 and not 0 < 0.9 * card.power_limit <= best.power:
        yield Symptom("stuck-clocks", f"GPU {card.index} runs at {clock}" + "".join(f"; {item}" for item in limits))


def _link(seen: Evidence, card: Card) -> Iterator[Symptom]:
    """A link at rest slows down to save power, so only the slot's limit counts then."""
    busy, link = seen.under_load(card), card.link
    width = max((sample.link.width for sample in busy), default=link.max_width)
    generation = max((sample.link.generation for sample in busy), default=link.max_generation)
    own = next((item.link.max_width for item in seen.hardware.pci_gpus if item.address == card.address), 0)
    widest = max(link.max_width, own if seen.hardware.kind != "vm" else 0)  # a guest sees a virtual link
    is_narrow = 0 < width < FEWEST_LANES
    if is_narrow or 0 < width < widest or 0 < generation < link.max_generation:
        when = "under load" if busy else "at best"
        could = (
            f"; it could do x{widest} at generation {link.max_generation}" if width < widest or not is_narrow else ""
        )
        is_minor = card not in seen.sharing or _has_nvlink(seen, card) or (not is_narrow and generation >= 4)
        yield Symptom(
            "narrow-link", f"GPU {card.index} runs x{width} at generation {generation} {when}{could}", is_minor
        )
    if card in seen.sharing and 0 < card.bar1 < card.memory and not _has_nvlink(seen, card):
        yield Symptom("small-bar1", f"GPU {card.index} has {card.bar1 >> 20} MiB of BAR1 for {card.memory >> 20} MiB")


def _p2p(seen: Evidence) -> Iterator[Symptom]:
    pairs = [f"{first.index}-{second.index}" for first, second in itertools.permutations(seen.sharing, 2)]
    claims = {pair: seen.hardware.p2p[pair] for pair in pairs if pair in seen.hardware.p2p}
    message = "`topo -p2p r` says " + ", ".join(f"{claim} for {pair}" for pair, claim in list(claims.items())[:6])
    if not claims or seen.p2p_works:
        return
    if "OK" not in claims.values():
        yield Symptom("no-p2p", message)
    elif seen.p2p_works is False:
        yield Symptom("p2p-broken", f"{message}, and the proof failed: {seen.p2p_detail}")
    elif not all(_has_nvlink(seen, card) for card in seen.sharing):
        yield Symptom("p2p-unproven", f"{message}, but patched modules always report that")


def _has_nvlink(seen: Evidence, card: Card) -> bool:
    return any(kind.startswith("NV") and card.index in pair.split("-") for pair, kind in seen.hardware.links.items())


# Findings about the servers.

# In the words of vLLM 0.17.1 and 0.36.0.
NO_GRAPHS = re.compile(r"Cudagraph is disabled|Enforce eager set|setting cudagraph_mode=NONE")
FORCED_PIECEWISE = re.compile(r"setting cudagraph_mode=PIECEWISE|Overriding cudagraph_mode (from \S+ )?to PIECEWISE")
CAPTURING = re.compile(r"Capturing CUDA graphs \([^)]*\)")
FEWEST_DRAFTS = 50
POOR_ACCEPTANCE = 0.4


def of_servers(seen: Evidence, reserve_gib: int | None) -> Iterator[Symptom]:
    for server in seen.servers:
        yield from _graphs(server) if server.gpus else ()
        yield from _speculation(server)
        yield from _numa(seen, server)
        if server.has_api and not server.has_key and not is_loopback(server.args["host"]):
            yield Symptom(
                "open-endpoint", f"{server.name} listens on {server.args['host']}, port {server.args['port']}"
            )
    if seen.hardware.kind == "spark":
        flags = {server.name: server.args for server in seen.servers if server.gpus}
        for __, text in reserve.of_flags(flags, reserve.Spark(seen.hardware.memory / GIB, reserve_gib)):
            yield Symptom("low-reserve", text)


def graph_lines(log: str) -> list[str]:
    lines = [line[-400:] for line in log.splitlines() if NO_GRAPHS.search(line) or FORCED_PIECEWISE.search(line)]
    return list(dict.fromkeys([*lines[:5], *CAPTURING.findall(log)]))


def _graphs(server: ExaminedServer) -> Iterator[Symptom]:
    """What was captured counts for more than what was asked or announced."""
    config = server.args.get("compilation-config")
    mode = str(config.get("cudagraph_mode", "")).upper() if isinstance(config, dict) else ""
    captured = [line for line in server.graph_lines if CAPTURING.match(line)]

    def logged(pattern: re.Pattern[str]) -> list[str]:
        return [f"logged: {line}" for line in server.graph_lines if pattern.search(line)]

    off = [*(["has cudagraph_mode NONE"] if mode in ("NONE", "0") else []), *logged(NO_GRAPHS)]
    if server.args.get("enforce-eager"):
        yield Symptom("eager-mode", f"{server.name} has enforce-eager")
    elif off and not captured:
        yield Symptom("eager-mode", f"{server.name} {off[0]}")
    elif server.generates and not any("FULL" in line for line in captured):  # a pooling model has no others
        asked = ["has cudagraph_mode PIECEWISE"] if mode in ("PIECEWISE", "1") else []
        if why := [*asked, *logged(FORCED_PIECEWISE), *logged(re.compile(r"^Capturing.*PIECEWISE"))]:
            yield Symptom("piecewise-graphs", f"{server.name} {why[0]}")


def _speculation(server: ExaminedServer) -> Iterator[Symptom]:
    drafts, drafted, accepted = (
        server.metrics.get(f"spec_decode_num_{name}_total", 0) for name in ("drafts", "draft_tokens", "accepted_tokens")
    )
    if drafts >= FEWEST_DRAFTS and accepted < POOR_ACCEPTANCE * drafted:
        rate = f"{accepted:.0f} of {drafted:.0f} drafted tokens ({accepted / drafted:.0%})"
        # A long draft of which little is kept can still gain a whole token or more a step.
        yield Symptom("poor-speculation", f"{server.name} has kept {rate}", is_minor=accepted >= drafts)


def _numa(seen: Evidence, server: ExaminedServer) -> Iterator[Symptom]:
    addresses = {card.address for card in seen.hardware.cards if card.index in server.gpus}
    near = {str(item.numa_node) for item in seen.hardware.pci_gpus if item.address in addresses}
    total = sum(server.memory_by_node.values())
    remote = sum(size for node, size in server.memory_by_node.items() if node not in near)
    if len(seen.hardware.cpu.numa_nodes) > 1 and near and "None" not in near and remote > total / 2:
        where = f"away from node {', '.join(sorted(near))}, where its GPUs are"
        yield Symptom("remote-memory", f"{server.name} has {humanize.size(remote)} of {humanize.size(total)} {where}")
