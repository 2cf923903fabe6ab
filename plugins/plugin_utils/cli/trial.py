"""Running a trial for `vllm-fleet try`: the playbook starts it, and the command stays with it until it ends."""

from __future__ import annotations

import argparse
import copy
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from typing import Any

from ...module_utils.operations.trial import latest_job
from ..config.snippets import dump
from ..config.trial import SECONDS, SERVICE
from ..workflows.host import Host
from ..workflows.operate import trial
from . import playbook
from .nodes import Nodes

NOT_BEGUN = (
    "No trial is running. A download or a build goes on to its end, and `vllm-fleet status` shows it. "
    "After that, `vllm-fleet remove MODEL --delete-weights` frees the space."
)


def run(
    arguments: argparse.Namespace,
    host: str,
    name: str,
    service: Mapping[str, Any],
    seconds: int = SECONDS,
    may_stop_others: bool = False,
    nodes: Nodes | None = None,
    variables: Mapping[str, Any] | None = None,
) -> int:
    """Returns the exit status, once all is as it was. `service` is as in vllm_services, and its text stays text."""
    nodes = nodes or Nodes(arguments)
    nodes.inventory.require(host)
    variables = {**(variables or {}), "vllm_try_name": name, "vllm_try_seconds": seconds, "__vllm_attends": False}
    variables |= {"vllm_allow_downtime": True} if may_stop_others else {}
    try:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".yml") as file:  # its secrets stay out of argv
            file.write(dump({SERVICE: dict(service)}))
            file.flush()
            with_service = copy.copy(arguments)
            with_service.extra_vars = [*arguments.extra_vars, f"@{file.name}"]
            if status := playbook.run("try", with_service, host, variables):
                return status
        nodes.call(host, partial(_attend, seconds=seconds), has_jobs=True)
    except KeyboardInterrupt:
        print("\nEnding the trial. The node restores its services, even after another Ctrl-C.", file=sys.stderr)
        if not nodes.call(host, partial(trial.end, name=name), has_jobs=True):
            print(NOT_BEGUN, file=sys.stderr)
            raise
    return 0


def _attend(host: Host, seconds: int) -> None:
    trial.attend(host, host.node.call(latest_job), seconds, "Ctrl-C ends it sooner.")
