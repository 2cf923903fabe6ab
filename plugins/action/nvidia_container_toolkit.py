"""Reads the toolkit's variables, and follows the installation."""

from __future__ import annotations

from ..module_utils.driver import wanted
from ..module_utils.driver.run import Order
from ..plugin_utils.tasks import installing
from ..plugin_utils.tasks.action import Action, Result


class ActionModule(Action):
    def perform(self) -> Result:
        want = self.read(wanted.VARIABLES, wanted.read)
        if not want.toolkit.manage:
            return {"reboot": ""}
        return installing.converge(self, "nvidia_container_toolkit", Order(want, self.orders))
