"""vllm-fleet outdated: what is newer than the pins, and which flags it would break."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from typing import Any

from ...module_utils.artifacts import kinds
from ...module_utils.artifacts.models.pin import is_dependency
from ...module_utils.common import serialize
from ...module_utils.operations import outdated
from ...module_utils.operations.outdated import Update
from ...module_utils.schema.spec import Service
from ...module_utils.schema.validator import Finding, KeyPath
from ...module_utils.serving.launch.launch import RUNTIME
from ..checks import history, names, version
from ..summary import table
from ..workflows.host import Host
from .changing import answers
from .nodes import Nodes
from .options import add_node_options

HELP = "List newer runtimes and model revisions, with the flags that they would break."
DETAILS = """
It changes nothing. The node asks, with its own mirrors and logins. Newer is the latest release for a version or a git
tag, the latest tag of the same form for an image, and another digest or commit for `latest`, `nightly`, a branch or a
model. A file, a folder, a digest or a local image is `fixed`. It exits with 1 if something could not be looked up.
"""
Entry = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_options(parser)
    parser.add_argument("--json", action="store_true", help="print {HOST: [{service, part, status, now, newest, ...}]}")


def run(arguments: argparse.Namespace) -> int:
    nodes = Nodes(arguments)
    found = answers(nodes.each(nodes.serving, _of_host))
    every = [{"host": host, **entry} for host, entries in found.items() for entry in entries]
    is_whole = len(found) == len(nodes.serving) and all(entry["status"] != "not known" for entry in every)
    print(json.dumps(found, indent=2) if arguments.json else "\n".join(_lines(every, is_whole)))
    return 0 if is_whole else 1


def breaks(service: Service, old: serialize.Data, new: serialize.Data) -> list[str]:
    """What `check` would say of its flags and variables, and does not say now."""

    def findings(pin: serialize.Data) -> list[Finding]:
        names.check_names(service, version.of(kinds.load(pin)), at := KeyPath(""))
        return at.findings

    known, vllm = {item.key for item in findings(old)}, version.of(kinds.load(new))
    found = [f"{item.key}: {item.message}" for item in findings(new) if item.key not in known]
    doubt = f"Only a start tells which flags it breaks: those of releases up to {history.NEWEST} are known."
    return found if vllm.number in history.RELEASES and not vllm.is_assumed else [*found, doubt]


def _of_host(host: Host) -> list[Entry]:
    locked, asked, entries = host.lock(), dict[str, Update](), []
    for name, service in host.host_config.services.items():
        if service.state == "absent" or not service.part.runs_vllm:
            continue
        pins = locked.pins[name].pins if locked and name in locked.pins else {}
        if not pins and service.desired.is_deployed:
            unlocked = Update("not known", why="It has no pins yet. Run `vllm-fleet apply`.")
            entries.append(_entry(name, RUNTIME, unlocked, []))
        for slot in (slot for slot in pins if not is_dependency(slot)):
            if (key := serialize.digest(pins[slot])) not in asked:
                asked[key] = host.node.call(outdated.look, pins[slot])
            new = asked[key].pin if slot == RUNTIME else None
            entries.append(_entry(name, slot, asked[key], breaks(service, pins[slot], new) if new else []))
    return entries


def _entry(service: str, slot: str, update: Update, broken: list[str]) -> Entry:
    told = {key: value for key, value in vars(update).items() if key != "pin"}
    return {"service": service, "part": slot, **told, "breaks": broken}


def _lines(every: list[Entry], is_whole: bool) -> Iterator[str]:
    columns = ("host", "service", "part", "now")
    if rows := [
        {**{key: entry[key] for key in columns}, "newest": entry["newest"] or entry["status"]} for entry in every
    ]:
        yield table.render(rows) + "\n"
    for entry in every:
        for text in filter(None, (entry["why"], entry["warning"], *entry["breaks"])):
            yield f"{entry['host']}: {entry['service']}.{entry['part']}: {text}"
    if newer := next((entry for entry in every if entry["status"] == "newer"), None):
        yield f"To try one, and keep it if it is no worse: vllm-fleet upgrade {newer['service']} -l {newer['host']}"
    elif is_whole and every:
        yield "All is current" + (
            ", apart from what is fixed." if any(item["status"] == "fixed" for item in every) else "."
        )
    elif is_whole:
        yield "No service has pins yet."
    if not is_whole:
        yield "Some lookups failed, so there may be more updates."
