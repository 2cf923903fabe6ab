"""Finds the hosts whose replicas must change one at a time."""

from __future__ import annotations

from ..module_utils.errors import FleetError
from ..plugin_utils import shared
from ..plugin_utils.action import Action, Result


class ActionModule(Action):
    _requires_connection = False

    def perform(self) -> Result:
        switches = shared.posted(shared.SWITCHES)
        own = set(switches.pop(self.host, {}).get("interrupts", []))
        peers = [host for host, names in switches.items() if own & {*names["starts"], *names["interrupts"]}]
        if self.arguments.get("take"):
            under_way = shared.posted(shared.UNDER_WAY)
            if failed := [host for host in peers if under_way[host]]:
                raise FleetError(f"It was left as it is, because its replica on {', '.join(failed)} has failed.")
        elif peers:
            shared.post(shared.UNDER_WAY, self.host, False)
            self.summarise([{"host": self.host, "service": "(unchanged; its turn did not come)"}])
        return {"in_turn": bool(peers)}
