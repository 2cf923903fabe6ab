"""The entry point of the node's own copy of this package: for the controller's calls, for jobs and for units."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_type_hints

if TYPE_CHECKING:
    from .common.humanize import Progress
    from .common.serialize import Data
    from .system.layout import Node

USAGE = (
    "usage: as-user USER PATH... -- COMMAND... | boot | bring-back | close-engine-ports | drop-page-cache | front"
    " | job NAME | remove-container NAME | serve REVISION COMMAND... | undo"
)
# New objects between two searches for cycles. At Python's own 700, the searches take a tenth of the imports' time.
GARBAGE_THRESHOLD = 50_000
JOBS = {
    "driver": "provision.driver.job",
    "p2p": "provision.p2p.job",
    "proxmox": "provision.proxmox.job",
    "compare": "operations.compare.job",
    "control": "operations.control",
    "trial": "operations.trial",
    "soak": "operations.soak.job",
    "outage": "operations.outage",
}


# Imports wait until they are needed. They are most of what a short process costs, and a launcher keeps them in memory.
def main(words: list[str], home: Path) -> int | str:
    os.umask(0o022)
    match words:
        case ["serve", folder, *command]:
            from .serving.launcher.launcher import Launcher
            from .serving.state.revisions import Revision

            if Revision(Path(folder)).launch.front:
                from .serving.launcher.on_demand import OnDemandLauncher

                return OnDemandLauncher(Path(folder), command).run()
            return Launcher(Path(folder), command).run()
        case ["front"]:
            sys.path.append(str(Path(__file__).with_name("scripts")))  # it shares the gateway's
            from .serving.front import server
            from .system.layout import Layout

            server.run(Layout(home))
        case ["as-user", user, *rest] if "--" in rest:
            from .serving.launcher import as_user

            end = rest.index("--")
            return as_user.run(user, [Path(path) for path in rest[:end]], rest[end + 1 :])
        case ["job", name]:
            from .system import jobs

            jobs.run(name, lambda node, request, progress: _work(name.partition("-")[0], node, request, progress))
        case ["drop-page-cache"]:
            import socket

            from .system import page_cache

            page_cache.answer(socket.socket(fileno=0))
        case ["close-engine-ports"]:
            import socket

            from .system import unit_filter

            unit_filter.answer(socket.socket(fileno=0))
        case ["remove-container", name]:
            from .serving.supervisors import own_container

            own_container.remove(name)
        case ["undo"]:
            from .system import jobs

            jobs.run_standby(_undo)
        case ["bring-back"]:
            from .serving.control import displaced

            displaced.at_boot(_node({"home": str(home)}))
        case ["boot"]:
            from .serving.control import displaced
            from .serving.supervisors.supervisord import Supervisord

            node = _node({"home": str(home), "supervisor": "supervisord"})
            if Supervisord(node).boot() and displaced.every(node):
                displaced.at_boot(node)
        case _:
            return USAGE
    return 0


def answer(call: Data, code: Path | None, check_mode: bool) -> Data:
    """Runs a function of this package whose first parameter is the node. Its annotations say how to read the rest."""
    gc.set_threshold(GARBAGE_THRESHOLD)
    from .common import serialize
    from .common.errors import FleetError, collected_warnings, explain, redact

    os.umask(0o022)
    node = replace(_node(call["settings"]), code=code, check_mode=check_mode)
    module, name = call["function"].rsplit(".", 1)
    function = getattr(importlib.import_module(f".{module}", __package__), name)
    types = get_type_hints(function)
    with collected_warnings(node.secrets) as warnings:
        try:
            node.require_own_home()
            arguments = {key: serialize.load(types[key], value, key) for key, value in call["arguments"].items()}
            outcome = {"result": serialize.dump(function(node, **arguments))}
        except (FleetError, OSError) as error:
            outcome = {"error": redact(explain(error), node.secrets)}
    return {**outcome, "warnings": warnings}


def _node(settings: Data) -> Node:
    from .common import serialize
    from .schema.spec import Settings
    from .system.layout import Node

    return Node.here(serialize.load(Settings, settings))


def _undo(node: Node, plan: Data, progress: Progress) -> None:
    from .serving.control import undo

    undo.work(node, plan, progress)


def _work(kind: str, node: Node, request: Data, progress: Progress) -> Any:
    from .common import serialize
    from .system import agent_copies, jobs, tools

    if kind in JOBS:
        return importlib.import_module(f".{JOBS[kind]}", __package__).work(node, request, progress)
    if source := request.pop(jobs.SOURCE, None):
        from .transfer import copiers

        return copiers.run_copy_job(node, kind, request, source, progress)
    if kind == "tools":
        return tools.install(node, serialize.load(tools.ToolNeeds, request), progress)
    if kind == "switch":
        gc.set_threshold(GARBAGE_THRESHOLD)
        from .artifacts.source_builds import pending
        from .serving.switch import plan, switch

        outcome = switch.run(node, serialize.load(plan.SwitchRequest, request), progress)
        pending.forget(node, (entry.record.runtime for entry in outcome.state.started.values()))
        agent_copies.remove_unused(node)
        return outcome
    from .serving import staging

    return staging.stage(node, serialize.load(staging.StagingRequest, request), progress)
