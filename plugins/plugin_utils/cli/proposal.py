"""From a model's name, a recipe or a paste to the service that `serve` and `try` would start on a host."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...module_utils.artifacts.models.pin import REPOSITORY
from ...module_utils.common.errors import FleetError, required
from ...module_utils.common.humanize import listed, size
from ...module_utils.operations.status import Overview, overview
from ...module_utils.operations.trial import require_none
from ...module_utils.schema.spec import HostConfig, Service
from ...module_utils.schema.validator import errors_in, shown
from ...module_utils.system import facts, ports
from ...module_utils.system.facts import Observed
from ..checks.parsers import REASONING, TOOL
from ..checks.safeguards import stale_lock
from ..config.exposure import AUTO, opened_by
from ..config.service import NAME
from ..config.snippets import dump
from ..config.uploads import inventory_folder
from ..importer import copies, paste
from ..importer.copies import Copy
from ..importer.service.additions import base_and_build, built_on
from ..inventory import editing
from ..inventory.hosts import describe_host
from ..inventory.keys import AutoKey
from ..inventory.loader import Inventory
from ..suggest import entries
from ..suggest.source import spec_of
from ..suggest.suggestion import Suggestion, Surroundings, read_flags, suggest
from ..workflows.host import Host
from . import locks, own_inventory, pastes
from .nodes import Nodes
from .options import add_node_options, add_vllm_flags
from .preview import Preview
from .runtime_option import runtime_of
from .suggest import SECRET_FLAGS, as_comments

BESIDE_OTHERS = (
    "To replace a service, pass --name SERVICE. `vllm-fleet try` stops the others for a while. "
    "With --on-demand for each of them, they take turns."
)


class NoDriver(FleetError):
    """The host would pass for one without a GPU, and get the settings for a CPU."""

    def __init__(self, host: str) -> None:
        super().__init__(
            f"{host} has an NVIDIA GPU without a working driver, which `vllm-fleet serve` installs or repairs. "
            "To serve from the CPU instead, pass --runtime vllm/vllm-openai-cpu:TAG."
        )
        self.host = host


@dataclass
class Proposal:
    host: str
    name: str
    service: dict[str, Any]  # as in vllm_services
    notes: list[str]
    seen: Overview  # the node
    download: int | None = None
    kept: dict[str, Any] = field(default_factory=dict)  # of the entry that it changes. It may hold secrets.
    is_suggested: bool = False
    folder: Path = Path()  # the inventory's
    new_files: list[Copy] = field(default_factory=list)  # the recipe's, which that folder lacks
    variables: dict[str, Any] = field(default_factory=dict)  # for the run

    @property
    def others(self) -> list[str]:
        return [other for other in self.seen.current.started if other != self.name]

    @property
    def entry(self) -> dict[str, Any]:
        return entries.overlaid(self.kept, self.service)

    @cached_property
    def _aside(self) -> Path:
        return copies.set_aside(self.new_files)

    @property
    def entry_without_copying(self) -> dict[str, Any]:
        """As long as the inventory does not have the recipe's files."""
        return (
            copies.pointing_to(self._aside, self.entry, self.new_files, self.folder) if self.new_files else self.entry
        )

    @property
    def text(self) -> str:
        notes = [*self.notes, *([f"download: {size(self.download)}, less what the node has."] if self.download else [])]
        code = self.new_files and copies.code_of(self.new_files, self._aside)
        lines = [*([dump({self.name: self.service})] if self.service else []), *as_comments(notes)]
        return "\n".join([*lines, *([f"\n{code.rstrip()}"] if code else [])])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL|FILE",
        help="a Hugging Face model or a folder; or a paste or recipe, as a file, a git URL, @CATALOGUE/NAME or -",
    )
    add_vllm_flags(parser)
    parser.add_argument("--name", default="", help="the service's name; by default the model's")
    parser.add_argument("--runtime", help="a name from vllm_runtimes, an image, or vllm==VERSION")
    pastes.add_arguments(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    add_node_options(parser)


def open_nodes(arguments: argparse.Namespace) -> Nodes:
    if arguments.name and not NAME.fits(arguments.name):
        raise FleetError(f"--name should be {NAME.described}.")
    if not arguments.inventory and own_inventory.is_the_default() and not own_inventory.hosts_file().exists():
        own_inventory.create()
        print(f"There was no inventory, so this machine now has one in {own_inventory.folder()}.")
    return Nodes(arguments)


def make(arguments: argparse.Namespace, nodes: Nodes, is_trial: bool = False, is_on_demand: bool = False) -> Proposal:
    """A trial is always a further service, and may have the memory of the others."""
    spanned, is_paste = pastes.nodes_of(arguments), pastes.is_one(arguments.model)
    if (spanned or arguments.folder) and not is_paste:
        raise FleetError("--nodes and --folder are for a recipe or a paste. For a model's name, write nodes by hand.")
    for name in spanned:
        nodes.inventory.require(name)
    host, flags = _only(spanned[:1] or nodes.hosts, arguments), _flags(arguments.flags)
    existing = editing.services_of(nodes.inventory, host)
    machine, lacks_driver, seen, busy = nodes.call(host, _look)
    __, settings, around = Preview(nodes.inventory, offline=False).surroundings(host, machine)
    before = describe_host(host, nodes.inventory.variables)[0]
    if not is_trial:
        stale_lock.require_known(before, locks.read(host, nodes.inventory), seen.current)
    runtime = runtime_of(arguments.runtime, around.runtimes)
    pasted = _pasted(arguments, runtime, nodes.inventory.variables(host), machine) if is_paste else None
    model = pasted.service.get("model", "") if pasted else spec_of(arguments.model, "").name
    same = [name for name, entry in existing.items() if _model_of(entry, before.services.get(name)) == model]
    if is_trial and arguments.name in existing:
        raise FleetError(f"{host} has a service {arguments.name}. Give the trial another --name.")
    if len(same) > 1 and not arguments.name and not is_trial:
        raise FleetError(f"{host} has {model} as {listed(same)}. Name one with --name, or a new one.")
    name = arguments.name or ("" if is_trial else "".join(same))
    proposal = Proposal(host, name, {}, [], seen)
    state = {"state": "on_demand"} if is_on_demand else {}
    if name in same and not pasted:
        _amend(proposal, existing[name], arguments.model, runtime, flags, state)
        _check(proposal, nodes.inventory)
        return proposal

    is_chosen_for_machine = not pasted or pasted.service["runtime"] == paste.ANY_RELEASE
    if lacks_driver and is_chosen_for_machine and "cpu" not in (arguments.runtime or "").lower():
        raise NoDriver(host)
    around, taken = around.without(name), {*existing, *seen.current.started}
    suggested = partial(suggest, machine=machine, settings=settings, runtime=runtime)
    if pasted:
        proposal.name = name or paste.free_name(pasted.name, taken)
        proposal.service, proposal.notes = entries.overlaid(pasted.service, {"args": flags}), pasted.notes
        proposal.folder = Path(inventory_folder(nodes.inventory.variables(host)))
        proposal.new_files = copies.new_in(proposal.folder, pasted.copies)
        if caches := [path for path in pasted.hub_caches if "{" not in path]:  # Ansible would fill in a template
            proposal.variables["vllm_hf_caches"] = [*settings.hf_caches, *caches]
            proposal.notes.append(f"Weights that are in {listed(caches)} are not downloaded again.")
        proven = existing[name].get("runtime") if name in same else None
        _complete_paste(proposal, partial(suggested, around=around), proven)
    else:
        found = suggested(arguments.model, around=around, args=arguments.flags)
        if is_trial and found.fits is False:
            found = suggested(arguments.model, around=around.without(*existing), args=arguments.flags)
        _take(proposal, found, taken)
    if is_trial:
        proposal.service = {key: value for key, value in proposal.service.items() if key not in ("state", "idle")}
    proposal.service = state | proposal.service
    if name in existing and name in before.services and before.services[name].models:
        _replace(proposal, existing[name], before, flags, nodes.inventory)
    else:
        _choose_port(proposal, around, busy, flags, before)
        _check(proposal, nodes.inventory)
    return proposal


def _only(hosts: list[str], arguments: argparse.Namespace) -> str:
    if len(hosts) > 1:
        problem = f"The inventory has several hosts: {listed(hosts)}. Name one of them, as in -l {hosts[0]}."
        if not arguments.inventory and Path("ansible.cfg").exists() and own_inventory.this_host() not in hosts:
            problem += " This folder's ansible.cfg names that inventory. To serve on this machine, leave the folder."
        raise FleetError(problem)
    return hosts[0]


def _flags(words: list[str]) -> dict[str, Any]:
    flags = read_flags(words)
    if secret := next((flag for flag in SECRET_FLAGS if flag in flags), ""):
        raise FleetError(
            f"--{secret} would be written down as plain text. Leave it out: a server that other machines can reach "
            "gets a key of its own, and a download takes its token from vllm_hf_token or HF_TOKEN."
        )
    return flags


def _look(host: Host) -> tuple[Observed, bool, Overview, list[int]]:
    host.node.call(require_none)  # a run would wait for the trial's end
    machine = host.node.call(facts.observe)
    lacks_driver = not machine.known_gpus and host.node.call(facts.has_unusable_gpu)
    return machine, lacks_driver, host.node.call(overview), host.node.call(ports.in_use)


def _pasted(
    arguments: argparse.Namespace, runtime: Any, variables: Mapping[str, Any], machine: Observed
) -> paste.Imported:
    entry, *others = pastes.read(arguments.model, arguments, "", runtime, machine.gpus)
    if others:
        raise FleetError(f"{shown(arguments.model)} has {pastes.choice([entry, *others])}")
    if entry.service.get("state") == "stopped":  # serve is asked to start it
        del entry.service["state"]
    if lacks := [note for note in entry.missing if note not in entry.general_notes]:
        raise FleetError(
            "\n".join([*lacks, "Nothing was changed. `vllm-fleet import` gives the rest, to be completed."])
        )
    if isinstance(count := entry.service.get("nodes"), int):
        raise FleetError(
            f"{entry.name} needs {count} hosts. Name them, the head first, as in --nodes spark01,spark02. If the "
            "recipe also allows one Spark, name only that."
        )
    if runtime:
        _base, build = base_and_build(entry.service["runtime"])
        entry.service["runtime"] = built_on(runtime, build)
    return paste.without_undefined_secrets(entry, variables)


def _amend(
    proposal: Proposal, entry: Mapping[str, Any], model: str, runtime: Any, flags: dict[str, Any], state: dict[str, str]
) -> None:
    """What its owner has tuned stays."""
    if flags and not isinstance(entry.get("args") or {}, Mapping):
        raise FleetError(f"The args of {proposal.name} are a command line. Edit it, and run `vllm-fleet apply`.")
    changes = {"runtime": runtime, "revision": spec_of(model, flags.pop("revision", "")).revision, "args": flags}
    changes["state"] = "started" if entry.get("state") in ("stopped", "absent") else None
    proposal.kept, proposal.service = dict(entry), {key: value for key, value in (changes | state).items() if value}
    rest = "Its other settings stay" if proposal.service else "Its settings stay"
    proposal.notes.append(f"{proposal.name} has this model already. {rest}; another --name adds a second service.")


def _complete_paste(proposal: Proposal, suggested: Callable[..., Suggestion], proven: Any) -> None:
    """With its download's size, and with a runtime for this machine if it names no version. Its flags stand."""
    service, found = proposal.service, None
    if REPOSITORY.fullmatch(service.get("model", "")):
        args = {flag: value for flag, value in (service.get("args") or {}).items() if flag in (TOOL, REASONING)}
        found = suggested(service["model"], args=args | {"revision": service.get("revision", "")})
        proposal.download = found.download
    is_least = isinstance(own := service["runtime"], dict) and re.fullmatch(r"vllm>=[0-9.]+", own.get("wheel", ""))
    proven = None if is_least else proven  # it may be older
    if (own == paste.ANY_RELEASE or (is_least and len(own) == 1)) and (proven or found):
        service["runtime"] = proven or required(found).service["runtime"]
        reasons = [] if proven else [why for why in required(found).reasons if why.startswith("runtime:")]
        proposal.notes = [*(note for note in proposal.notes if note != paste.RELEASE_GUESSED), *reasons]


def _take(proposal: Proposal, found: Suggestion, taken: Collection[str]) -> None:
    if found.problems:
        advice = [BESIDE_OTHERS] if found.fits is False and proposal.others else []
        raise FleetError("\n".join([*found.problems, *advice, "Nothing was changed."]))
    proposal.name = proposal.name or paste.free_name(found.name, taken)
    proposal.service, proposal.download, proposal.is_suggested = found.service, found.download, True
    proposal.notes += [reason for reason in found.reasons if not reason.startswith("port:")]


def _replace(
    proposal: Proposal, entry: Mapping[str, Any], before: HostConfig, flags: Mapping[str, Any], inventory: Inventory
) -> None:
    name = proposal.name
    proposal.kept = entries.for_clients(entry, before.services[name])
    proposal.service = entries.beside(proposal.kept, proposal.service, flags)
    if lost := [key for key in entries.lost_to_clients(before, _check(proposal, inventory), name) if key not in flags]:
        raise FleetError(
            f"The clients of {name} rely on its {listed(lost)}, which a replacement cannot take over from a profile, a "
            "runtime, a container or a command line. Nothing was changed. Edit the service by hand: "
            "`vllm-fleet suggest` and `vllm-fleet import` print the new settings."
        )
    proposal.notes.append(f"It replaces {name}, and keeps its address, its key and the names that it was given.")
    if gone := entries.dropped(entry, proposal.entry):
        proposal.notes.append(f"It drops: {', '.join(gone)}.")


def _choose_port(
    proposal: Proposal, around: Surroundings, busy: list[int], flags: Mapping[str, Any], before: HostConfig
) -> None:
    args = proposal.service.setdefault("args", {})
    others = [service for service in before.services.values() if service.is_on_demand]
    if proposal.service.get("state") == "on_demand" and others:
        other = next((service for service in others if service.port == flags.get("port")), others[0])
        if flags.get("port", other.port) == other.port:
            args |= {"port": other.port, "host": flags.get("host", other.host)}
            theirs = before.secrets[other.name].api_keys
            proposal.service = ({"api_key": AUTO} if theirs else {}) | proposal.service
            proposal.notes.append(f"port: it shares {other.port} with {other.name}, and the request's model chooses.")
            if not all(isinstance(key, AutoKey) for key in theirs):  # a copy would take it out of the vault
                proposal.notes.append(f"api_key: your own key of {other.name} does not open it. Copy it to share it.")
            return
    wanted = Service.port if proposal.is_suggested else args.get("port", Service.port)
    taken = {*busy, *(item.service.port for item in around.services if item.service.desired.is_deployed)}
    if wanted in taken and "port" not in flags:
        args["port"] = next(port for port in range(wanted, wanted + len(taken) + 1) if port not in taken)
        proposal.notes.append(f"port: {wanted} is taken.")


def _check(proposal: Proposal, inventory: Inventory) -> HostConfig:
    """Reads the host as it would be. A service that needs a key and has none gets one."""
    name = proposal.name
    after, findings = describe_host(
        proposal.host, inventory.variables, {name: None}, {name: proposal.entry_without_copying}
    )
    if not (errors := errors_in(findings)):
        return after
    has_no_key = name in after.services and not after.secrets[name].api_keys and "api_key" not in proposal.service
    if has_no_key and any(error.key == f"vllm_services.{name}.{opened_by(after.services[name])}" for error in errors):
        proposal.service["api_key"] = AUTO
        proposal.notes.append("api_key: other machines can reach it, so the run makes a key.")
        return _check(proposal, inventory)
    raise FleetError("\n".join([*map(str, errors), "Nothing was changed."]))


def _model_of(entry: Any, service: Service | None) -> str | None:
    """An absent service is not read, so only its entry can tell."""
    if service and service.models:
        return service.models["model"].name
    return entry.get("model") if isinstance(entry, Mapping) else None
