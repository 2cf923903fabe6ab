"""Reads the spark role's variables for its module."""

from __future__ import annotations

from ..module_utils.spark import wanted
from ..plugin_utils.tasks.action import Action, Result


class ActionModule(Action):
    def perform(self) -> Result:
        hardware = self.arguments.get("hardware")
        kind = None if hardware is None else hardware.get("kind", "bare metal")
        return self.call("spark", kind=kind, drop_page_cache=self.read(wanted.VARIABLES, wanted.read).drop_page_cache)
