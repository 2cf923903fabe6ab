"""Resolves each distinct input once in a run, so that hosts which ask for the same get the same."""

from __future__ import annotations

from typing import Any

from ..module_utils import records, staging
from ..module_utils.description.host import read_models
from ..plugin_utils import shared
from ..plugin_utils.action import Action, Result, valid


class ActionModule(Action):
    def perform(self) -> Result:
        models = valid(*read_models(self.host, {"vllm_models": self.arguments.get("models")}))
        pins = {
            **self.arguments.get("pins", {}),
            **{_name(model.name, model.revision): {"wanted": records.dump(model)} for model in models},
        }
        resolved: dict[str, dict[str, records.Data]] = {kind: {} for kind in staging.HANDLERS}
        for name, pin in pins.items():
            resolved[staging.kind_of(pin)][name] = self._resolve(pin)
        return {"pins": resolved}

    def _resolve(self, pin: records.Data) -> Any:
        def ask() -> tuple[Any, bool]:
            result = self.call("pin_info", pins={"pin": pin})
            if result["unknown"]:
                self.warn(f"{staging.title(pin)} cannot be resolved before the first real run has installed its tools.")
            answer = result["pins"]["pin"]
            return answer, not (
                result["unknown"] or "id" in answer or staging.title(pin).startswith(("/", "~/", "file:"))
            )

        observed = self.arguments.get("observed")
        if not observed or staging.is_complete(pin, "pin"):
            return ask()[0]
        platform = [observed.get(key) for key in ("architecture", "python", "os")]
        concerns = {"model": [], "image": platform[:1]}.get(staging.kind_of(pin), platform)
        return shared.once("resolved", [pin, concerns, self.settings.environment], ask)


def _name(model: str, revision: str) -> str:
    return f"{model}@{revision}" if revision else model
