"""Orders the node's previous state, and says which edit of the inventory makes it last."""

from __future__ import annotations

from collections.abc import Iterator

from ..module_utils.errors import FleetError
from ..module_utils.serve.journal import Entry, State
from ..plugin_utils.locks import differences, lock
from ..plugin_utils.pins import planning
from ..plugin_utils.pins.plan import Inspection
from ..plugin_utils.run import ranks, turns, way_back
from ..plugin_utils.tasks.action import Action, Result


class ActionModule(Action):
    REQUIRED = ("inspection",)
    _requires_connection = False

    def perform(self) -> Result:
        node, locked = self.typed(Inspection, "inspection"), lock.read(self.lock_path())
        if not node.way_back and len(self.variables["ansible_play_hosts_all"]) == 1:
            raise FleetError("The node's journal has no earlier state to go back to.")
        way = way_back.of_nodes({**ranks.seen(), self.host: ranks.Seen([], node.current, node.way_back)})[self.host]
        known, now, started = planning.known_good(locked, node.current, "node"), node.current.started, way.started
        result = {"kept": {name: record for name, record in known.items() if name not in started}, "absent": []}
        intent = turns.intent_of(now, started, node.unverified)
        turns.announce(self.host, intent)
        if way.instead and not intent.ranks:  # a rank needs an order even so, to restart with the others
            return {**result, "notes": [way.instead]}
        services = {**{name: entry.stopped() for name, entry in node.current.services.items()}, **started}
        order = {"services": services, "after": node.current.number, "based_on": lock.fingerprint(locked)}
        order["allow_no_way_back"] = self.orders.allow_no_way_back
        notes = self._advice(node, node.way_back, services) if node.way_back and not way.instead else [way.instead]
        return {**result, "order": order, "notes": list(notes)}

    def _advice(self, node: Inspection, target: State, services: dict[str, Entry]) -> Iterator[str]:
        if node.unverified:
            yield f"{', '.join(node.unverified)} ran unverified, so this is the last verified state, of {target.time}."
            yield "Take the change that failed out of the inventory, or site.yml tries it again."
            return
        yield f"This undoes the change of {node.current.time}."
        own = {
            name: entry.record for name, entry in services.items() if entry.launch.models and not entry.launch.is_worker
        }
        edit = differences.inventory_edit(node.current.records, own)
        if edit:
            yield f"To make this last, merge this into its inventory, or site.yml goes forward again:\n{edit}"
        for name, entry in services.items():
            before = node.current.services.get(name, entry.stopped()).record
            if entry.launch.is_gateway and (before.state, before.settings) != (
                entry.record.state,
                entry.record.settings,
            ):
                yield "The gateway's settings or routes went back too. site.yml takes them from the inventory again."
        if like := self.lookup(self.host).get("vllm_like"):
            yield f"site.yml gives it the pins of {like}. Roll that back too, or give this host its own."
        elif not edit and own:
            yield "The lock holds the earlier pins again, so the services need no edit."
        for name, entry in target.started.items():
            now = node.current.services.get(name)
            if now and now.launch.revision == entry.launch.revision and now.revision != entry.revision:
                yield f"{name} has its earlier secrets again. Put those back in the inventory too."
