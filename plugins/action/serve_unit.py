"""Works out each service's launch, and hands it to the node with its secrets."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ..module_utils import records, staging
from ..module_utils.artifacts import Staged
from ..module_utils.serve import launch
from ..module_utils.serve.record import Record
from ..plugin_utils import comparison, lock, shared
from ..plugin_utils.action import Action, Result
from ..plugin_utils.plan import Plan


class ActionModule(Action):
    REQUIRED = ("plan",)

    def perform(self) -> Result:
        plan, description = self.typed(Plan, "plan"), self.description
        artifacts = self._artifacts(plan)
        wanted, recorded, restart = {}, {}, {}
        for name, slots in plan.slots.items():
            service, staged = description.services[name], {slot: artifacts[key] for slot, key in slots.items()}
            built = launch.build(service, description.secrets[name], staged, plan.observed.site)
            recorded[name] = Record.of(service, built, {slot: item.pin for slot, item in staged.items()})
            wanted[name] = {"launch": built, "record": recorded[name]}
            if {"all", name} & set(description.orders.restart):
                restart[name] = "vllm_restart names it"
        for_lock = {"kept": plan.kept, "absent": plan.absent, "notes": list(self._moves(recorded))}
        if plan.settled == records.digest(wanted) and not (restart or plan.unstaged):
            return {**for_lock, "interrupts": []}
        secrets = json.dumps(records.dump({name: description.secrets[name] for name in wanted}))
        result = self.call("serve_unit", services=wanted, secrets=secrets, absent=plan.absent, restart=restart)
        if result["interrupts"]:
            shared.post(shared.INTERRUPTS, self.host, result["interrupts"])
        orders = description.orders
        order = {"services": result.pop("services"), "after": plan.after, "based_on": plan.based_on, "restart": restart}
        order.update(replace=orders.replace, keep_failed=orders.keep_failed)
        return {**result, "order": order, **for_lock}

    def _artifacts(self, plan: Plan) -> dict[str, Staged]:
        """In check mode, what is not there yet is predicted."""
        resolved = {key: pin for pins in self.arguments.get("resolved", {}).values() for key, pin in pins.items()}
        predicted = {
            key: staging.predicted(pin, plan.observed.site) for key, pin in {**plan.unstaged, **resolved}.items()
        }
        arrived = {key: records.load(Staged, item) for key, item in self.arguments.get("staged", {}).items()}
        return {**predicted, **plan.staged, **arrived}

    def _moves(self, new: dict[str, Record]) -> Iterator[str]:
        locked = lock.read(self.lock_path())
        for name, old in (locked.pins if locked else {}).items():
            for slot, pin in new[name].pins.items() if name in new else ():
                if slot in old.pins and old.pins[slot] != pin:
                    if (
                        slot != launch.RUNTIME
                        and staging.typed(pin).wanted.is_local
                        and old.pins[slot]["wanted"] == pin["wanted"]
                    ):
                        self.warn(f"{name}: {staging.title(pin)} was changed in place, so there is no way back to it.")
                    yield f"{name}.{slot}: {comparison.moved(old.pins[slot], pin)}"
