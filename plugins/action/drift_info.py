"""Holds a node against its lock."""

from __future__ import annotations

from ..module_utils.errors import FleetError
from ..plugin_utils import lock
from ..plugin_utils.action import Action, Result


class ActionModule(Action):
    def perform(self) -> Result:
        if not (locked := lock.read(self.lock_path())):
            raise FleetError("It has no lock to compare with. Run site.yml on it first.")
        result = self.call("drift_info", pins=locked.pins, observed=locked.observed, rehash=self.orders.rehash)
        if not result["drift"]:
            return result
        advice = "site.yml repairs what it owns (edited files with -e vllm_rehash=true), and records the rest."
        return {
            **result,
            "failed": True,
            "msg": "\n".join([f"{self.host} differs from its lock:", *result["drift"], advice]),
        }
