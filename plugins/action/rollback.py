"""Orders the node's previous state, and says which edit of the inventory makes it last."""

from __future__ import annotations

from ..module_utils.errors import FleetError
from ..plugin_utils import comparison, lock, planning
from ..plugin_utils.action import Action, Result
from ..plugin_utils.plan import Inspection


class ActionModule(Action):
    REQUIRED = ("inspection",)
    _requires_connection = False

    def perform(self) -> Result:
        node, locked = self.typed(Inspection, "inspection"), lock.read(self.lock_path())
        if not node.previous:
            raise FleetError("The node's journal has no earlier state to go back to.")
        services = {**{name: entry.stopped() for name, entry in node.current.services.items()}, **node.previous.started}
        known = planning.known_good(locked, node.current, "node")
        edit = comparison.inventory_edit(node.current.records, {name: entry.record for name, entry in services.items()})
        advice = (
            [f"To make this last, merge this into its inventory, or site.yml goes forward again:\n{edit}"]
            if edit
            else []
        )
        for name, entry in node.previous.started.items():
            now = node.current.services.get(name)
            if now and now.launch.revision == entry.launch.revision and now.revision != entry.revision:
                advice.append(f"{name} has its earlier secrets again. Put those back in the inventory too.")
        return {
            "order": {"services": services, "after": node.current.number, "based_on": lock.fingerprint(locked)},
            "kept": {name: record for name, record in known.items() if name not in node.previous.started},
            "absent": [],
            "notes": advice or ["The lock holds the earlier pins again, so the inventory needs no edit."],
        }
