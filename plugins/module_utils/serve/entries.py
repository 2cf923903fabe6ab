"""From what the controller wants to what the node can start."""

from __future__ import annotations

from dataclasses import dataclass

from ..description.spec import Secrets
from ..models import access
from ..node.layout import Node
from . import revisions, units
from .journal import Entry
from .launch import Launch
from .record import Record


@dataclass(frozen=True)
class Wanted:
    launch: Launch
    record: Record


def entry_for(node: Node, wanted: Wanted, secrets: Secrets, prepare: bool) -> Entry:
    launch = wanted.launch
    revision = revisions.name_for(node, launch, secrets)
    if prepare:
        revisions.Revision.of(node, launch.name, revision).prepare(launch, secrets)
        access.admit(node, launch)
    return Entry(launch, revision, units.render(launch, node, revision, node.supervisor), wanted.record)
