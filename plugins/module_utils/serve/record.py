"""One service's part of the lock. The journal holds the same."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .. import records
from ..description.spec import Service
from .launch import RUNTIME, Launch

RECORDED_SETTINGS = ("env", "gpus", "user", "container")


@dataclass(frozen=True)
class Record:
    state: Literal["started", "stopped"]
    settings: records.Data  # in the inventory's words, with the profiles merged
    final: records.Data  # the argv and env that the server got
    runtime: records.Data
    models: dict[str, records.Data] = field(default_factory=dict)

    @classmethod
    def of(cls, service: Service, launch: Launch, pins: dict[str, records.Data]) -> Record:
        models = {slot: pins[slot] for slot in launch.models}
        return cls("started", settings_of(service), {"argv": launch.argv, "env": launch.env}, pins[RUNTIME], models)

    @property
    def pins(self) -> dict[str, records.Data]:
        """By slot."""
        return {RUNTIME: self.runtime, **self.models}


def settings_of(service: Service) -> records.Data:
    address = {"host": service.host, "port": service.port, "served-model-name": service.served_names}
    given = records.dump(service)
    return {"args": {**address, **service.args}, **{key: given[key] for key in RECORDED_SETTINGS if key in given}}
