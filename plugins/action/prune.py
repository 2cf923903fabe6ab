"""Lists or deletes what a node no longer needs, sparing all that its lock and its vllm_models name."""

from __future__ import annotations

from ..module_utils import wording
from ..module_utils.description.findings import valid
from ..module_utils.description.host import read_models
from ..plugin_utils.inventory.hosts import plain_variables
from ..plugin_utils.locks import lock
from ..plugin_utils.tasks.action import Action, Result


class ActionModule(Action):
    def perform(self) -> Result:
        locked = lock.read(self.lock_path())
        pins = [pin for record in (locked.pins.values() if locked else ()) for pin in record.pins.values()]
        models = valid(
            *read_models(self.host, valid(*plain_variables(self.lookup(self.host), ["vllm_models"], self.host)))
        )
        result = self.call(
            "prune", **{"keep_pins": pins, "keep_models": [model.name for model in models], **self.arguments}
        )
        unused = result["unused"]
        rows = [
            {"host": self.host, "kind": item["kind"], "size": wording.size(item["size"]), "name": item["name"]}
            for item in unused
        ]
        total = wording.size(sum(item["size"] for item in unused))
        deleted = result["changed"] and not self._task.check_mode
        note = f"deleted {total}." if deleted else f"-e vllm_allow_delete=true deletes these {total}."
        self.summarise(rows or [{"host": self.host, "kind": "(nothing unused)"}], [note] if unused else [])
        return result
