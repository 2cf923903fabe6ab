"""Inspects a node. If a switch is under way there, it first waits for the end."""

from __future__ import annotations

from ..plugin_utils import bundle
from ..plugin_utils.action import Action, Result
from ..plugin_utils.waiting import wait


class ActionModule(Action):
    def perform(self) -> Result:
        arguments = {"agent": bundle.version(), **self.arguments}
        while (result := self.call("node_info", **arguments))["inspection"].get("switching"):
            self.say(f"{self.host}: an earlier run's switch is still under way")
            for job in wait(self, result["inspection"]["switching"]).values():
                if job.error:
                    self.warn(f"The earlier run's switch failed: {job.error}")
        return result
