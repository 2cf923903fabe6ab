"""Real requests to a node's servers, or to any server that it reaches."""

from __future__ import annotations

from ....module_utils.client.health.client import base_url
from ....module_utils.client.health.expectation import expect
from ....module_utils.client.health.report import Report
from ....module_utils.common import serialize
from ....module_utils.common.errors import FleetError, redact
from ....module_utils.operations import checking
from ....module_utils.operations.inspection import Inspection
from ....module_utils.schema.args import read_args
from ....module_utils.schema.spec import Health
from ....module_utils.schema.validator import KeyPath, valid
from ..artifacts import LeftAlone
from ..host import Host
from .state import Change

LEFT_RUNNING = "It was left running. See `vllm-fleet logs NAME`; `vllm-fleet restart NAME` restarts it."


def verify_services(host: Host, names: list[str] | None, quick: bool) -> serialize.Data:
    return _result(host.node.call(checking.check, names, quick), LEFT_RUNNING)


def verify_rest(host: Host, quick: bool = True) -> serialize.Data:
    """The servers that neither this run's inspection nor its switch has just verified."""
    if not (change := host.find(Change)):
        raise FleetError("planned is for the role serve. Leave it out to check all of the node's services.")
    names = change.started.undisturbed if change.started else list(host.get(Inspection).current.started)
    others = (host.find(LeftAlone) or LeftAlone()).records
    if names := [name for name in names if name not in change.reports and name not in others]:
        change.reports |= host.node.call(checking.check, names, quick)
    change.is_healthy = not checking.failures(change.reports)
    return _result(change.reports, LEFT_RUNNING)


def verify_url(host: Host, url: str, options: serialize.Data) -> serialize.Data:
    at, key = KeyPath("", "args"), options.get("api_key", "")
    args = valid(read_args(options["args"], at), at.findings)
    expected = expect([options["model"]] if "model" in options else [], args, options["skip"], Health.request_timeout)
    result = _result({url: host.node.call(checking.check_url, base_url(url), expected, key, options["quick"])})
    return result | ({"msg": redact(result["msg"], [key])} if "msg" in result else {})


def _result(reports: dict[str, Report], *advice: str) -> serialize.Data:
    failures = checking.failures(reports)
    return {"reports": reports} | ({"failed": True, "msg": "\n".join([*failures, *advice])} if failures else {})
