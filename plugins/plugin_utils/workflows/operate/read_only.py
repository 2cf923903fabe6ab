"""The steps that change nothing on a node: they ask it, print the answer, and note it for `vllm-fleet report`."""

from __future__ import annotations

from ....module_utils.client.bench.results import Baseline
from ....module_utils.common import serialize
from ....module_utils.common.errors import FleetError
from ....module_utils.operations.doctor import report
from ....module_utils.operations.doctor import selftest as hardware_checks
from ....module_utils.operations.drift import of_node as drift_of
from ....module_utils.operations.logs import latest as logs_of
from ....module_utils.serving.switch import baseline
from ...config.machine import spark
from ...lockfile import last_status, lock, measurements
from ...summary import speed, table
from .. import run
from ..host import Host
from .status import noting_failure

DRIFT_ADVICE = "site.yml repairs what it owns (edited files with -e vllm_rehash=true), and records the rest."


def logs(host: Host, service: str, lines: int) -> None:
    if run.enter(host, sums_up=False):
        for name, log in host.node.call(logs_of, service, lines).items():
            host.say(f"==> {host.name}: {name}\n{log}")


def drift(host: Host) -> serialize.Data:
    if not run.enter(host, sums_up=False):
        return {}
    if not (locked := lock.read(host.lock_path())):
        raise FleetError("This host has no lock to compare with. Run site.yml on it first.")
    rehash, measures = host.run_options.rehash, host.run_options.measure and not host.check_mode
    with noting_failure(host, "drift") as node:
        lines = node.call(drift_of, locked.pins, locked.observed, rehash)
        speeds = node.call(baseline.again) if measures else {}
    lines += _slowdowns(host, speeds) if speeds else []
    if path := host.path_for_notes():
        last_status.note_drift(path, lines)
    if lines:
        return {"failed": True, "msg": "\n".join([f"{host.name} differs from its lock:", *lines, DRIFT_ADVICE])}
    host.say(f"{host.name}: no drift, it matches its lock.")
    return {}


def doctor(host: Host, load_seconds: int) -> report.Examination:
    if not 0 <= load_seconds <= 60:
        raise FleetError("doctor_load_seconds should be from 0 to 60.")
    reserve = host.read(spark.VARIABLES, spark.read).reserve_gib
    with noting_failure(host, "doctor") as node:
        found = node.call(report.of_node, load_seconds, reserve)
    hardware = found.hardware
    driver = f", driver {hardware.driver.version}" if hardware.driver.version else ""
    names = [card.name for card in hardware.cards]
    cards = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names)) or "no working GPU"
    heading = f"{host.name} ({hardware.kind}, {cards}{driver}){':' if found.findings else ': nothing was found.'}"
    host.say("\n".join(["", heading, *report.lines(found.findings, found.unjudged)]))
    if path := host.path_for_notes():
        last_status.note_doctor(path, serialize.dump(found.findings), found.unjudged)
    return found


def selftest(host: Host) -> serialize.Data:
    checks = host.node.call(hardware_checks.run)
    host.say("\n" + table.render([{"host": host.name, **serialize.dump(check)} for check in checks]))
    if failed := [check.name for check in checks if check.status == "failed"]:
        return {"checks": checks, "failed": True, "msg": f"{host.name}: {', '.join(failed)} failed."}
    return {"checks": checks}


def _slowdowns(host: Host, speeds: dict[str, Baseline]) -> list[str]:
    original = host.original_speeds()
    with measurements.editing(host.lock_path()) as kept:
        remarks = [remark for name in speeds for remark in speed.recheck(kept, name, speeds[name], original)]
    host.say("\n".join(f"{host.name}: {remark.text}" for remark in remarks))
    return [remark.text for remark in remarks if remark.is_slowdown]
