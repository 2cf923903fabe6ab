"""Prints one table for all the hosts of a run."""

from __future__ import annotations

from ..module_utils.wording import listed
from ..plugin_utils import shared, table
from ..plugin_utils.action import Action, Result


class ActionModule(Action):
    _requires_connection = False

    def perform(self) -> Result:
        posted, rows, notes = shared.posted(shared.SUMMARY), [], []
        for host in self.variables["groups"]["all"]:
            if host in posted:
                rows += posted[host]["rows"]
                notes += [f"{host}: {note}" for note in posted[host]["notes"]]
        if others := [host for host, part in posted.items() if not part["rows"]]:
            notes.append(f"Left alone, having neither vllm_services, vllm_like nor a lock: {listed(others)}.")
        self.say("\n".join([*([table.render(rows), ""] if rows else []), *notes]).strip())
        return {"rows": rows, "notes": notes}
