"""Finds the hosts whose replicas must change one at a time."""

from __future__ import annotations

from ..plugin_utils import shared
from ..plugin_utils.action import Action, Result


class ActionModule(Action):
    _requires_connection = False

    def perform(self) -> Result:
        interrupts = shared.posted(shared.INTERRUPTS)
        own = set(interrupts.pop(self.host, []))
        return {"in_turn": any(own & set(names) for names in interrupts.values())}
