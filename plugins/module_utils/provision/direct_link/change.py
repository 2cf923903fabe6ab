"""From the link as it is to the link as it is wanted, or back to where it was."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ...common import commands, files
from ...common.errors import FleetError, explain, warn_user
from ...common.serialize import Diff
from ...serving.multinode.topology import Topology
from ...serving.state import journal
from ...serving.supervisors.choice import supervisor_of
from ...system import processes
from ...system.layout import Node
from ..changes import MachineChanges
from . import decision, netplan, network
from .decision import Settings
from .network import Interface
from .spec import DirectLinkSpec

ETHERNET_MTU = 1500


@dataclass(frozen=True)
class LinkChange:
    old: Settings
    new: Settings
    before: str  # our file
    after: str
    touched: list[Interface]
    warnings: list[str]

    @property
    def is_due(self) -> bool:
        return bool(self.touched) or self.before != self.after

    def states(self, interface: Interface) -> tuple[str, str]:
        """For a diff, which the file alone would leave empty where only the interface has drifted."""
        new = self.new.get(interface.name)
        states = (interface.addresses, interface.mtu), ([new.address], new.mtu) if new else ([], ETHERNET_MTU)
        before, after = ("".join(f"{line}\n" for line in (*addresses, f"mtu {mtu}")) for addresses, mtu in states)
        return before, after


def configure(node: Node, spec: DirectLinkSpec, allow_downtime: bool) -> MachineChanges:
    if os.geteuid() != 0:
        raise FleetError("Only root can read and change netplan's files. Connect with become.")
    change = plan(spec)
    started = journal.read(node).current.started if change.touched else {}
    warnings = stranded(change, {name: item.launch.span for name, item in started.items() if item.launch.span})
    if change.touched and not allow_downtime:
        running = [name for name, status in supervisor_of(node).statuses().items() if status.pid]
        if refusal := lacks_consent(change, running):
            warnings.append(refusal)
            if not node.check_mode:
                raise FleetError(" ".join(warnings))
    warn_user(*change.warnings, *warnings)
    if change.is_due and not node.check_mode:
        make(change)
    diffs = [Diff(interface.name, *change.states(interface)) for interface in change.touched]
    return MachineChanges(change.is_due, [Diff(str(netplan.ROOT / netplan.FILE), change.before, change.after), *diffs])


def plan(spec: DirectLinkSpec) -> LinkChange:
    """Changes nothing, and refuses whatever can be known to be wrong."""
    before = files.read(netplan.ROOT / netplan.FILE)
    if spec.state != "present" and not before:
        return LinkChange({}, {}, "", "", [], [])
    now, (old, others) = network.read(), netplan.read()
    new = decision.choose(spec, now, old)
    touched = decision.touched(now, old, new)
    if obstacles := list(decision.obstacles(now, touched, new, others)):
        raise FleetError("\n".join(obstacles))
    lit = {interface.name for interface in now.interfaces.values() if interface.has_carrier}
    dark = ", ".join(name for name in new if name not in lit)
    warnings = [f"No carrier on {dark}. Is the cable plugged in, and the other machine on?"] if dark else []
    after = before if new and new == old and not touched else netplan.text(new)
    change = LinkChange(old, new, before, after, touched, warnings + (network.kernel_warnings() if new else []))
    if change.is_due:
        netplan.generate(change.after)
    return change


def lacks_consent(change: LinkChange, running: list[str]) -> str:
    in_use = ", ".join(interface.name for interface in change.touched if interface.addresses)
    advice = "Pass -e vllm_allow_downtime=true to go ahead."
    return f"Changing {in_use} can cut off {', '.join(running)}. {advice}" if in_use and running else ""


def stranded(change: LinkChange, spans: dict[str, Topology]) -> list[str]:
    """A warning for each service whose rank has an address that goes."""
    before = {address.partition("/")[0] for interface in change.touched for address in interface.addresses}
    gone = before - {setting.address.partition("/")[0] for setting in change.new.values()}
    return [
        f"{name} runs on {span.address}, and cannot start again or be rolled back once that address is removed."
        for name, span in spans.items()
        if span.address in gone
    ]


def make(change: LinkChange) -> None:
    try:
        _activate(change.after, change)
        for name in (interface.name for interface in change.touched if interface.name not in change.new):
            _ip("link", "set", "dev", name, "mtu", str(ETHERNET_MTU))  # networkd leaves ours
        _await(change)
    except (FleetError, OSError) as error:
        raise FleetError(f"The direct link could not be changed: {explain(error)}\n{_restore(change)}") from None


def _activate(text: str, change: LinkChange) -> None:
    dropped = change.old.keys() - change.new.keys()  # their card may be gone, and their files not
    names = sorted({interface.name for interface in change.touched} | dropped)
    cabled = [interface.name for interface in change.touched if interface.has_carrier]
    netplan.activate(text, netplan.generate(text), names, cabled)


def _await(change: LinkChange) -> None:
    """A new MTU takes the carrier away for a moment, which must not pass for a missing cable."""
    cabled = [item.name for item in change.touched if item.has_carrier and item.name in change.new]

    def lagging() -> list[str]:
        now = network.interfaces()
        return [name for name in cabled if not (now[name].has_carrier and change.new[name].holds_on(now[name]))]

    if not processes.wait_until(lambda: not lagging(), netplan.TIMEOUT, 0.25):
        logs = "journalctl -u NetworkManager -u systemd-networkd"
        raise FleetError(f"{', '.join(lagging())} did not take the address and the MTU. See `{logs}`.")


def _restore(change: LinkChange) -> str:
    """With the addresses that were set by hand, which no file would bring back."""
    try:
        _activate(change.before, change)
        for interface in (interface for interface in change.touched if interface.name not in change.old):
            _ip("link", "set", "dev", interface.name, "mtu", str(interface.mtu))
            for address in interface.addresses:
                _ip("address", "replace", address, "dev", interface.name)
    except (FleetError, OSError) as error:
        return f"Restoring the earlier configuration failed too: {explain(error)}"
    return "The earlier configuration is back."


def _ip(*words: str) -> None:
    commands.run(["ip", *words])
