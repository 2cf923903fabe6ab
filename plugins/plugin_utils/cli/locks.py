"""What the locks say of a host, for commands that have no node to ask."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils import staging
from ...module_utils.description.spec import Description
from ..inventory.loader import Inventory
from ..locks import lock
from ..pins import planning


@dataclass(frozen=True)
class Past:
    own: lock.Lock | None
    original: lock.Lock | None  # of the host that this one is like
    pins: planning.Pins  # of the started services; unresolved where no lock has one


def read(host: str, inventory: Inventory) -> lock.Lock | None:
    return lock.read(lock.path_of(host, inventory.variables(host)))


def of_host(host: str, description: Description, inventory: Inventory) -> Past:
    own, original = (read(name, inventory) if name else None for name in (host, description.like))
    pins, theirs = (planning.choose(description, found.pins if found else {}, None).pins for found in (own, original))
    for name, slots in theirs.items():
        pins[name].update({slot: pin for slot, pin in slots.items() if staging.is_complete(pin, slot)})
    return Past(own, original, pins)
