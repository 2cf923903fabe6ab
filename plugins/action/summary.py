"""Prints one table for all the hosts of a run."""

from __future__ import annotations

from ..plugin_utils import shared, table
from ..plugin_utils.action import Action, Result


class ActionModule(Action):
    _requires_connection = False

    def perform(self) -> Result:
        posted, rows, notes = shared.posted(shared.SUMMARY), [], []
        for host in self.variables["ansible_play_hosts_all"]:
            if host in posted:
                rows += posted[host]["rows"]
                notes += [f"{host}: {note}" for note in posted[host]["notes"]]
        if rows:
            self.say("\n".join([table.render(rows), *([""] if notes else []), *notes]))
        return {"rows": rows, "notes": notes}
