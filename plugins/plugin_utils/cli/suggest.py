"""vllm-fleet suggest: the service for a model, with a reason for each choice."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import platform
import textwrap

from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import GIB, size
from ...module_utils.schema.spec import Settings
from ...module_utils.schema.validator import errors_in, no_such_host, shown
from ...module_utils.system import gpus
from ...module_utils.system.facts import Observed
from ..checks import hardware
from ..config.snippets import dump
from ..suggest.suggestion import Suggestion, Surroundings, suggest
from . import own_inventory
from .options import add_inventory_options, add_vllm_flags, open_inventory
from .runtime_option import runtime_of

HELP = "Print the service that `serve` would choose for a model, with a reason for each choice."
DETAILS = """
  vllm-fleet suggest Qwen/Qwen3.6-35B-A3B-FP8 --hardware "DGX Spark"

It changes nothing and reaches no node. What it cannot know, it leaves out and says so. A model that does not fit
still gets its service, with a line that starts with PROBLEM. It exits with 1 if the model cannot be found.

--json prints `{name, service, reasons, download, speed, fits, variant, problems}`. `download` is in bytes, and null
means not known.
"""
WIDTH = 118
SECRET_FLAGS = ("api-key", "hf-token")
LOCAL = ("local", "ansible.builtin.local")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a Hugging Face model, its page's URL, or a folder")
    add_vllm_flags(parser)
    parser.add_argument(
        "--hardware", metavar="NAME", help='the GPUs, as in "DGX Spark" or "2x RTX 3090"; by default the host\'s'
    )
    parser.add_argument("--runtime", metavar="RUNTIME", help="a name from vllm_runtimes, an image, or vllm==VERSION")
    parser.add_argument("--offline", action="store_true", help="never ask Hugging Face")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_inventory_options(parser)
    parser.add_argument("-l", "--limit", metavar="HOST", default="", help="fit it beside this host's services")


def run(arguments: argparse.Namespace) -> int:
    machine, settings, around = named_hardware(arguments.hardware), Settings(), Surroundings()
    has_own = not machine and own_inventory.hosts_file().exists() and own_inventory.is_the_default()
    if arguments.inventory or arguments.limit or has_own:
        from .preview import Preview  # only an inventory pays for its imports

        inventory = open_inventory(arguments)
        host = only_host(inventory.hosts, arguments.limit)
        machine, settings, around = Preview(inventory, arguments.offline).surroundings(host, machine)
        if not machine and inventory.variables(host).get("ansible_connection") not in LOCAL:
            raise FleetError(
                f'The hardware of {host} is not known before its first run. Add --hardware, as in "DGX Spark".'
            )
    runtime = runtime_of(arguments.runtime, around.runtimes)
    found = suggest(
        arguments.model, machine or this_machine(), settings, around, runtime, arguments.flags, arguments.offline
    )
    for flag in SECRET_FLAGS:
        if found.service.get("args", {}).pop(flag, None):
            found.reasons.append(f"{flag}: left out, since a secret is not printed.")
    print(json.dumps(dataclasses.asdict(found), indent=2) if arguments.json else as_text(found))
    return 0


def as_text(found: Suggestion) -> str:
    """YAML for a host's file."""
    notes = [*found.reasons, *([f"download: {size(found.download)}."] if found.download else [])]
    notes += [f"PROBLEM: {problem}" for problem in found.problems]
    return dump({"vllm_services": {found.name: found.service}}) + "\n".join(["", *as_comments(notes)])


def as_comments(notes: list[str]) -> list[str]:
    return [
        textwrap.fill(note, WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)
        for note in ("".join(c if c.isprintable() else " " for c in note) for note in notes)
    ]


def named_hardware(name: str | None) -> Observed | None:
    if name is None:
        return None
    machine, findings = hardware.read("", {hardware.VARIABLE: name.split(",")})
    if errors := errors_in(findings):
        hint = errors[0].message.partition(" Give another")[0]
        raise FleetError(f"--hardware: {shown(name)} {hint} docs/reference/names.md lists the names.")
    return machine


def only_host(hosts: list[str], limit: str) -> str:
    if limit and limit not in hosts:
        raise FleetError(no_such_host(limit, hosts))
    if not limit and len(hosts) != 1:
        raise FleetError(f"The inventory has {len(hosts)} hosts. Name one with -l.")
    return limit or hosts[0]


def this_machine() -> Observed:
    present = gpus.present()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    driver = gpus.driver_version() if present else ""
    return Observed(architecture=platform.machine(), memory_gib=round(memory / GIB), driver=driver, gpus=present)
