"""vllm-fleet check: every mistake that can be found without a node."""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Iterator

from ...module_utils.common.humanize import count
from ...module_utils.schema.validator import Finding, errors_in
from .findings import of_hosts, unread_files
from .options import add_inventory_options, open_inventory
from .preview import Preview

HELP = "Find mistakes, outdated flags and models that will not fit, without reaching a node."
DETAILS = """
It exits with 1 on an error, which is something that certainly fails. A service gets only warnings if it is stopped,
has `check: warn`, or has already worked as it stands.

--json prints `{ok, hosts: {HOST: [SERVICE]}, findings: [{level, host, key, message}], memory: {HOST: {SERVICE: {fits,
summary, ...}}}}`.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inventory_options(parser)("-l", "--limit", metavar="HOST", default="", help="only this host, or a pattern")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--offline", action="store_true", help="never ask Hugging Face about a model")


def run(arguments: argparse.Namespace) -> int:
    inventory = open_inventory(arguments)
    preview = Preview(inventory, arguments.offline)
    services: dict[str, list[str]] = {}
    findings = list(unread_files(inventory))
    for host, host_config, found in of_hosts(inventory, preview, arguments.limit):
        services |= {host: list(host_config.services)} if host_config else {}
        findings += found
    ok = not errors_in(findings)
    if arguments.json:
        found_data = list(map(dataclasses.asdict, findings))
        print(json.dumps({"ok": ok, "hosts": services, "findings": found_data, "memory": preview.data}, indent=2))
    else:
        print(*preview.lines, *_report(findings, services), sep="\n")
    return 0 if ok else 1


def _report(findings: list[Finding], services: dict[str, list[str]]) -> Iterator[str]:
    # A mistake in a group's variables is one mistake, however many hosts get it.
    hosts: dict[tuple[str, str, str], list[str]] = {}
    for finding in sorted(findings, key=lambda finding: finding.level == "error"):
        hosts.setdefault((finding.level, finding.key, finding.message), []).append(finding.host)
    for (level, key, message), names in hosts.items():
        who = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
        yield f"{level}: {who}: {key}: {message}"
    if not services and not errors_in(findings):
        yield "No host has vllm_services or vllm_like, so site.yml would serve nothing."
    levels = [level for level, __, __ in hosts]
    yield (
        f"{count(sum(map(len, services.values())), 'service')} on {count(len(services), 'host')}: "
        f"{count(levels.count('error'), 'error')}, {count(levels.count('warning'), 'warning')}."
    )
