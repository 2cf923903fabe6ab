"""The pins that `vllm-fleet upgrade` has judged. Its run of site.yml takes them, since a tag may have moved again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from ....module_utils.common import files, serialize
from ....module_utils.common.errors import FleetError
from ....module_utils.schema.spec import HostConfig, Service
from .planning import PinChoice

VARIABLE = "__vllm_judged"  # the path of a file


@dataclass(frozen=True)
class Judged:
    service: str
    digest: str  # of the service
    pins: dict[str, serialize.Data]

    @classmethod
    def of(cls, service: Service, pins: dict[str, serialize.Data]) -> Judged:
        return cls(service.name, serialize.digest(replace(service, state="started")), pins)


def impose(path: str, host_config: HostConfig, choice: PinChoice) -> None:
    judged = serialize.load(Judged, files.read_json(Path(path)))
    if judged.service not in choice.pins or Judged.of(host_config.services[judged.service], judged.pins) != judged:
        raise FleetError(
            f"{judged.service} has been edited since the upgrade was tested. Run `vllm-fleet upgrade` again."
        )
    choice.pins[judged.service] = judged.pins
