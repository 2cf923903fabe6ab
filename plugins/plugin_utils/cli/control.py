"""What `stop`, `start` and `restart` share: which nodes have the service, and in which order they act."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import listed
from ...module_utils.operations.control import ControlRequest, ControlResult, Verb
from ...module_utils.serving.state import trial as trial_notes
from ..actions.direct import Failure
from ..workflows.host import Host
from ..workflows.operate import control, trial
from ..workflows.operate.control import Placement
from .changing import answers
from .nodes import Nodes, explained
from .options import add_node_options

T = TypeVar("T")
INTERRUPTED = "The node finishes this by itself. To follow it: vllm-fleet status"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_options(parser)
    parser.add_argument("service", metavar="SERVICE", help="its name, as status shows it")


def run(verb: Verb, arguments: argparse.Namespace) -> int:
    nodes, request = Nodes(arguments), ControlRequest(verb, arguments.service)
    hosts = nodes.hosts_of(request.service, on_node=_on_trial)
    if verb == "stop" and hosts != nodes.hosts:  # a trial may have the name of another host's service
        hosts = list(dict.fromkeys([*nodes.naming(request.service, _on_trial), *hosts]))
    seen = nodes.each(hosts, partial(control.look, service=request.service))
    lost = {host: found for host, found in seen.items() if isinstance(found, Failure)}
    places = _places(request, {host: found for host, found in seen.items() if not isinstance(found, Failure)}, lost)
    groups = _groups(request, places, lost, nodes.hosts)
    if verb == "stop" and not arguments.limit and len(groups) + len(lost.keys() - set(groups[0])) > 1:
        first = ",".join(groups[0])
        raise FleetError(f"{request.service} is on {listed([*places, *lost])}. Pass -l {first} for one, or -l all.")
    if verb == "restart":
        _require(lost, "Nothing was restarted. Leave it out with -l.")
    try:
        is_done = _Control(nodes, request, places).run(groups)
    except KeyboardInterrupt:
        print(f"\n{INTERRUPTED}", file=sys.stderr)
        raise
    _require(lost)
    return 0 if is_done else 1


class _Control:
    def __init__(self, nodes: Nodes, request: ControlRequest, places: dict[str, Placement]) -> None:
        self.nodes, self.request, self.places = nodes, request, places

    def run(self, groups: list[list[str]]) -> bool:
        if self.request.verb == "restart":
            return self._in_turn(groups)
        if self.request.verb == "start":
            return self._together([host for group in groups for host in group])
        trials = [host for host, place in self.places.items() if place.condition == "trial"]
        ended = self._each(trials, partial(trial.end, name=self.request.service), has_jobs=True)
        # The requests are at the heads, which let them finish before any other rank stops.
        heads = [group[0] for group in groups if group[0] in self.places and group[0] not in trials]
        others = [host for host in self.places if host not in (*heads, *trials)]
        return all([self._together(heads), self._together(others), len(ended) == len(trials)])

    def _in_turn(self, groups: list[list[str]]) -> bool:
        """Those that serve nobody go first, and a failure spares the rest. So one replica always serves."""
        groups = sorted(groups, key=lambda group: self.places[group[0]].condition == "ready")
        for number, group in enumerate(groups, 1):
            if not self._together(group):
                if left := [host for later in groups[number:] for host in later]:
                    print(f"vllm-fleet: {self.request.service} was not restarted on {listed(left)}.", file=sys.stderr)
                return False
        return True

    def _together(self, hosts: list[str]) -> bool:
        jobs = self._each(hosts, partial(control.begin, request=self.request))
        results = self._each(list(jobs), lambda host: control.finish(host, jobs[host.name]), has_jobs=True)
        for host, result in results.items():
            print(f"{host}: {self.request.service} {self._outcome(self.places[host], result)}")
        return len(results) == len(hosts)

    def _each(self, hosts: list[str], step: Callable[[Host], T], has_jobs: bool = False) -> dict[str, T]:
        return answers(self.nodes.each(hosts, step, has_jobs))

    def _outcome(self, place: Placement, result: ControlResult) -> str:
        if self.request.verb == "stop":
            return f"is stopped. It stays so until vllm-fleet start {self.request.service}, or the next apply."
        where = f"at {place.url}" if place.url else f"as a rank for {place.ranks[0]}"
        return f"{'was serving already' if result.was_serving else 'serves'} {where} ({result.report.summary})"


def _on_trial(host: Host) -> list[str]:
    return [found.name] if (found := host.node.call(trial_notes.under_way)) else []


def _places(request: ControlRequest, seen: dict[str, Placement], lost: dict[str, Failure]) -> dict[str, Placement]:
    """Where there is something to stop or start."""
    name = request.service
    idle = (None, "stopped") if request.verb == "stop" else (None, "stopped", "trial")
    if not (places := {host: place for host, place in seen.items() if place.condition not in idle}):
        _require(lost)
        host, place = next(iter(seen.items()))
        if place.condition == "trial":
            raise FleetError(f"{host}: {name} is on trial. vllm-fleet stop {name} ends that.")
        if place.condition == "stopped":
            raise FleetError(
                f"{host}: {name} has state: stopped, or was removed. Change the inventory, and run vllm-fleet apply."
            )
        raise FleetError(f"{host}: {name} has not been deployed yet. vllm-fleet apply starts it.")
    for host, place in places.items():
        if place.obstacle:
            raise FleetError(f"{host}: {place.obstacle}")
    return places


def _groups(
    request: ControlRequest, places: dict[str, Placement], lost: dict[str, Failure], limit: list[str]
) -> list[list[str]]:
    """The hosts of each replica, its head first. A stop does what it can without a rank that is gone."""
    groups = [list(ranks) for ranks in dict.fromkeys(tuple(place.ranks) for place in places.values())]
    for group in groups:
        missing = [host for host in group if host not in places]
        if not set(missing) <= set(limit):
            raise FleetError(
                f"{request.service} runs on {listed(group)} together. Pass -l {','.join(group)}, or no -l."
            )
        if missing and request.verb != "stop":
            _require({host: lost[host] for host in missing if host in lost}, f"{request.service} needs all its ranks.")
            raise FleetError(f"{request.service} is not deployed on {listed(missing)}. Run vllm-fleet apply.")
    return groups


def _require(lost: dict[str, Failure], *advice: str) -> None:
    if lost:
        raise FleetError("\n".join([*(explained(host, failure) for host, failure in lost.items()), *advice]))
