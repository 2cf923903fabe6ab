"""Putting a node's own servers through their checks."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from ..client.health.expectation import Expectation
from ..client.health.verify import Check, Report, verify
from ..common.errors import FleetError
from ..serving.control.servers import check_running
from ..serving.state import journal
from ..serving.state.revisions import Revision
from ..system import jobs
from ..system.layout import Node


def failures(reports: dict[str, Report]) -> list[str]:
    return [f"{name}: {failure}" for name, report in reports.items() for failure in report.failures]


def api_keys(node: Node, service: str, revision: str) -> list[str]:
    """Empty if the revision was pruned while its service was stopped."""
    return Revision.of(node, service, revision).secrets.api_keys


def check_url(node: Node, url: str, expected: Expectation, key: str, quick: bool) -> Report:
    """Any server, as this node reaches it."""
    return verify(url, expected, key, quick)


def check(node: Node, names: list[str] | None, quick: bool, timeout: int = 0) -> dict[str, Report]:
    """Without `names`, all that are started. `patience` is the seconds for a request, in place of a service's own."""
    started = journal.read(node).current.started
    names = list(started) if names is None else names
    if unknown := [name for name in names if name not in started]:
        raise FleetError(f"This node has not started {', '.join(unknown)}. It has: {', '.join(started) or 'nothing'}.")
    if quick and any(job.startswith("soak-") for job in jobs.running(node)):
        skipped = Check("completion", "skipped", "a soak test is running, and a request would wait behind its prompts")
        return {name: Report([skipped]) for name in names}

    with ThreadPoolExecutor(max_workers=16) as pool:
        reports = pool.map(lambda name: check_running(node, started[name], quick, timeout), names)
        return dict(zip(names, reports, strict=True))
