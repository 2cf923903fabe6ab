"""Which pin each runtime and model gets in this run, from the inventory, the locks and the node's journal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ....module_utils.artifacts.models.pin import is_dependency
from ....module_utils.common import serialize
from ....module_utils.common.errors import FleetError, required
from ....module_utils.schema.spec import HostConfig, RunOptions, Service
from ....module_utils.serving import staging
from ....module_utils.serving.launch.launch import RUNTIME
from ....module_utils.serving.state.journal import State
from ....module_utils.serving.state.locked_service import LockedService
from ...lockfile import copies, lock
from ...lockfile.lock import Lock, LockedServices
from ...lockfile.records import settings_of

Pins = dict[str, dict[str, serialize.Data]]  # by service, then by slot


@dataclass(frozen=True)
class Original:
    """The host that vllm_like names."""

    host: str
    host_config: HostConfig
    lock: Lock | None


@dataclass(frozen=True)
class PinChoice:
    pins: Pins = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def specs_of(service: Service) -> dict[str, serialize.Data]:
    """A service's unresolved pins, by slot."""
    slots = {RUNTIME: service.runtime.wanted, **service.models}
    return {slot: {"wanted": serialize.dump(spec)} for slot, spec in slots.items()}


def known_good(locked: Lock | None, state: State, prefer: str) -> LockedServices:
    """The lock, unless the node has finished a switch that no controller saw."""
    pins = locked.pins if locked else {}
    from_node = lock.merged(pins, state, [])
    if not state.number or from_node == pins or prefer == "lock":
        return pins
    if not locked or prefer == "node" or (not state.recorded and state.based_on == lock.fingerprint(locked)):
        return from_node
    if state.recorded:
        return pins
    headline = f"Both have changed: the lock, and the node (at {state.time}, in a run that did not write the lock)."
    raise FleetError(
        "\n".join([headline, *differing(pins, from_node), "Choose with -e vllm_prefer=lock or -e vllm_prefer=node."])
    )


def differing(locked: LockedServices, on_node: LockedServices) -> list[str]:
    both = {name: locked[name] for name in locked if name in on_node}
    found = serialize.differences(serialize.dump(both), serialize.dump({name: on_node[name] for name in both}))
    return [
        *(f"  {name}: only on the node" for name in on_node if name not in locked),
        *(f"  {key}: lock {mine}, node {theirs}"[:200] for key, mine, theirs in found if ".final." not in key),
    ][:20]


def choose(
    host_config: HostConfig,
    known: LockedServices,
    original: Original | None,
    of_ranks: dict[str, list[LockedServices]] | None = None,
) -> PinChoice:
    """`of_ranks` has, for a service that spans nodes, what each of them knows."""
    choice, run_options = PinChoice(), host_config.run_options
    for name, service in host_config.services.items():
        if not service.desired.is_deployed:
            continue
        # Its ranks start for the first time together, so none can wait for another's lock.
        like = None if original and original.host in service.nodes else original
        if like and not like.lock:
            raise FleetError(f"vllm_like: {like.host} has no lock yet. Run site.yml on {like.host} first, or on both.")
        # Its own pin first, then another service's: one image or model should not become two by accident.
        pinned = [item for part in (of_ranks or {}).get(name, [known]) for item in part.items()]
        # What runs goes before what a returning node has kept, or that would take the others back with it.
        pinned.sort(
            key=lambda item: (item[0] != name, not item[1].desired.is_deployed, "nodes" not in item[1].settings)
        )
        choice.pins[name] = {}
        for slot, spec in specs_of(service).items():
            updating = is_updated(run_options, name, slot)
            if like and (pin := _from_original(like, name, slot, spec)):
                if updating:
                    choice.warnings.append(f"{name}.{slot} follows the lock of {like.host}; update it there.")
            else:
                found = (pin for __, record in pinned for pin in record.pins.values() if fits(pin, spec))
                pin = spec if updating else next(found, spec)
            choice.pins[name][slot] = pin
        theirs = like.lock.pins.get(name) if like and like.lock else None
        own = [record for other, record in pinned if other == name]
        choice.pins[name] |= _dependencies(choice.pins[name], own, theirs)
    return choice


def _dependencies(
    chosen: dict[str, serialize.Data], own: list[LockedService], theirs: LockedService | None
) -> dict[str, serialize.Data]:
    """Those that were verified with this runtime and these models, at the original's pins. Staging may correct them."""
    for record in (*own, *filter(None, [theirs])):
        models = {slot: pin for slot, pin in record.models.items() if not is_dependency(slot)}
        if fits(record.runtime, chosen[RUNTIME]) and models == {slot: chosen.get(slot) for slot in models}:
            followed = theirs.models if theirs else {}
            return {slot: followed.get(slot, pin) for slot, pin in record.models.items() if is_dependency(slot)}
    return {}


def unpinned(host_config: HostConfig, locked: Lock | None, choice: PinChoice) -> Iterator[str]:
    """What vllm_locked refuses. A first copy of another host has no lock yet, and needs only that host's pins."""
    own = locked.pins if locked else {}
    is_first_copy = bool(host_config.like) and not locked
    for name, slots in choice.pins.items():
        for slot, pin in slots.items():
            pinned = pin.keys() != {"wanted"} if is_first_copy else name in own and own[name].pins.get(slot) == pin
            if not pinned:
                yield f"{name}.{slot} ({staging.title(pin)}) is not pinned"
        if name in own:
            yield from _other_settings(host_config.services[name], own[name])
    for name, record in own.items():
        if record.desired.is_deployed != (name in choice.pins) or (
            name in choice.pins and record.state != host_config.services[name].state
        ):
            yield f"{name} is {record.state} in the lock, but not in the inventory"


def proven(host_config: HostConfig, pins: Pins, known: LockedServices) -> set[str]:
    """The services that have been verified as they stand."""
    return {
        name
        for name, own in pins.items()
        if name in known and known[name].pins == own and not _other_settings(host_config.services[name], known[name])
    }


def outgoing(had: LockedServices, choice: PinChoice) -> Pins:
    return {
        name: {
            slot: pin
            for slot, pin in had[name].pins.items()
            if slots.get(slot, None if is_dependency(slot) else pin) != pin
        }
        for name, slots in choice.pins.items()
        if name in had
    }


def ahead_of_lock(original: Original) -> list[str]:
    """The original's settings that its inventory has and no run has verified. A copy does not take its gateway."""
    locked = original.lock.pins if original.lock else {}
    services = original.host_config.services
    return [
        line
        for name in locked
        if name in services and services[name].desired.is_deployed and services[name].part.runs_vllm
        for line in _other_settings(copies.as_locked(services[name], locked[name]), locked[name])
    ]


def _other_settings(service: Service, record: LockedService) -> list[str]:
    found = serialize.differences(record.settings, settings_of(service))
    return [f"{service.name}.{key} is {new}, and the lock has {old}" for key, old, new in found]


def is_updated(run_options: RunOptions, service: str, slot: str) -> bool:
    part = RUNTIME if slot == RUNTIME else "model"
    return bool({"all", f"all.{part}", service, f"{service}.{part}"} & set(run_options.update))


def fits(pin: serialize.Data, spec: serialize.Data) -> bool:
    """Another loader is no reason for another pin, unless it reads the copy of the weights that the pin leaves out."""
    had, asked = ({"load_format": "", **item["wanted"]} for item in (pin, spec))
    if {had["load_format"], asked["load_format"]} == {"", "hf"}:
        had["load_format"] = asked["load_format"]
        return had == asked and pin.get("other_copy") != (asked["load_format"] or "mistral")
    return had == asked


def _from_original(original: Original, name: str, slot: str, spec: serialize.Data) -> serialize.Data | None:
    """None for what this host overrides or adds."""
    record, service = required(original.lock).pins.get(name), original.host_config.services.get(name)
    if record and slot in record.pins and fits(record.pins[slot], spec):
        return record.pins[slot]
    if service and service.state != "absent" and specs_of(service).get(slot) == spec:
        raise FleetError(
            f"vllm_like: the lock of {original.host} does not pin {staging.title(spec)} for {name}. "
            f"Run site.yml on {original.host} first."
        )
    return None
