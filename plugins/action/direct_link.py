"""Reads the direct link's variables for its module."""

from __future__ import annotations

from ..module_utils.direct_link import wanted
from ..plugin_utils.run import shared
from ..plugin_utils.tasks.action import Action, Result


class ActionModule(Action):
    def perform(self) -> Result:
        want = self.read(wanted.VARIABLES, wanted.read)
        if not want.state:
            return {"interfaces": {}}
        result = self.call("direct_link", want=want, allow_downtime=self.orders.allow_downtime)
        if self._task.check_mode and result["changed"]:
            shared.post(shared.LINK_DUE, self.host, True)
        return result
