"""The table that ends a run, from what its hosts have posted."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils.common.humanize import listed
from .. import shared
from . import table


@dataclass(frozen=True)
class HostSummary:
    rows: list[table.Row]
    notes: list[str]


PARTS = shared.Board[HostSummary]("summary")
FAILED = shared.Board[bool]("failed")  # the hosts that are out of the run, and whether each is unreachable


def text(hosts: list[str]) -> str:
    """The rows and then the notes, in the order of `hosts`."""
    parts = PARTS.all()
    rows = [row for host in hosts if host in parts for row in parts[host].rows]
    notes = [f"{host}: {note}" for host in hosts if host in parts for note in parts[host].notes]
    if others := [host for host, part in parts.items() if not part.rows]:
        notes.append(f"Left alone, because they have no vllm_services, vllm_like or lock: {listed(others)}.")
    return "\n".join([*([table.render(rows), ""] if rows else []), *notes]).strip()


def falls_to(host: str) -> bool:
    """Ansible runs no further play once all hosts have failed, so one of the last prints the table."""
    return not PARTS.all().keys() - FAILED.all().keys() and shared.once("last-out", "", lambda: host) == host
