"""Brings the node's copy of the collection's code along."""

from __future__ import annotations

from ..plugin_utils import bundle
from ..plugin_utils.action import Action, Result


class ActionModule(Action):
    def perform(self) -> Result:
        return self.call("node_tools", **self.arguments, agent=bundle.version(), archive=bundle.archive())
