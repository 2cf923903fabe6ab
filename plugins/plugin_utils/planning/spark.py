"""A Spark's services within its reserve, for `check`, `render` and the run alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...module_utils.artifacts.models.pin import ModelPin
from ...module_utils.common import serialize
from ...module_utils.common.errors import FleetError
from ...module_utils.common.humanize import GIB
from ...module_utils.schema.args import flags_in
from ...module_utils.schema.spec import HostConfig, Service
from ...module_utils.schema.validator import Finding
from ...module_utils.serving.sizing import reserve
from ...module_utils.serving.sizing.values import fraction
from ...module_utils.serving.state.journal import State
from ...module_utils.serving.state.locked_service import LockedService
from ...module_utils.system.facts import Observed
from ..config.machine import spark as wanted
from ..inventory.hosts import plain_variables
from ..lockfile import lock
from .pins import planning


def within_reserve(
    host: str, variables: Mapping[str, Any], host_config: HostConfig, pins: planning.Pins, seen: Observed
) -> tuple[HostConfig, list[Finding]]:
    """With a share for each service that sets none. On another machine, nothing changes."""
    if not _is_spark(seen):
        return host_config, []
    running = _running(host, variables)
    pins = {name: record.pins for name, record in running.items()} | pins
    pins = {service.name: pins.get(service.name, {}) for service in reserve.on_gpu(host_config.services.values())}
    unchanged = planning.proven(host_config, pins, running)
    kept = {name: _share_of(running[name]) for name in unchanged}
    spark = reserve.Spark(seen.memory_gib, _reserve_gib(host, variables), _weights(host_config, pins))
    shares = reserve.default_shares(host_config.services.values(), spark, kept)
    services = {name: replace(item, default_share=shares.get(name, 0)) for name, item in host_config.services.items()}
    found = [Finding(level, host, "vllm_services", text) for level, text in reserve.findings(services.values(), spark)]
    return replace(host_config, services=services), found


def require_room(host: str, variables: Mapping[str, Any], target: State, seen: Observed) -> None:
    """One service's earlier share may not fit beside the others' current ones."""
    services = [
        Service(name, entry.record.state, args=flags_in(entry.launch.argv), gpus=entry.launch.gpus)
        for name, entry in target.servers.items()
    ]
    spark = reserve.Spark(seen.memory_gib, _reserve_gib(host, variables))
    for level, text in reserve.findings(services, spark) if _is_spark(seen) else ():
        if level == "error":
            raise FleetError(f"{text} Nothing was changed. You can also roll back the whole host.")


def _is_spark(seen: Observed) -> bool:
    return bool(seen.memory_gib) and any(gpu.has_unified_memory for gpu in seen.known_gpus)


def _reserve_gib(host: str, variables: Mapping[str, Any]) -> int | None:
    return wanted.read(host, plain_variables(variables, wanted.VARIABLES, host)[0])[0].reserve_gib


def _weights(host_config: HostConfig, pins: planning.Pins) -> dict[str, float]:
    """This node's part of them."""
    from ...module_utils.serving.sizing import weights  # only a Spark pays for its imports

    return {
        name: sum(weights.on_disk(serialize.load(ModelPin, own[slot])) for slot in ("model", "draft") if slot in own)
        / (GIB * max(len(host_config.services[name].nodes), 1))
        for name, own in pins.items()
    }


def _running(host: str, variables: Mapping[str, Any]) -> lock.LockedServices:
    try:
        locked = lock.read(lock.path_of(host, variables))
    except (FleetError, OSError):  # whoever needs the lock says what is wrong with it
        return {}
    return {name: record for name, record in (locked.pins if locked else {}).items() if record.desired.is_deployed}


def _share_of(record: LockedService) -> float:
    return fraction(flags_in(record.final.get("argv", [])), reserve.SHARE)
