"""Prints the doctor's findings for a node, in one piece."""

from __future__ import annotations

from ..module_utils import records
from ..module_utils.doctor import report
from ..module_utils.hardware.model import Hardware
from ..module_utils.spark import wanted
from ..plugin_utils.locks import seen
from ..plugin_utils.tasks.action import Result
from ..plugin_utils.tasks.noting import Noting


class ActionModule(Noting):
    def perform(self) -> Result:
        reserve = self.read(wanted.VARIABLES, wanted.read).reserve_gib
        result = self.look("doctor", "doctor_info", **self.arguments, reserve_gib=reserve)
        hardware = records.load(Hardware, result["hardware"])
        findings = [records.load(report.Diagnosis, item) for item in result["findings"]]
        driver = f", driver {hardware.driver.version}" if hardware.driver.version else ""
        names = [card.name for card in hardware.cards]
        cards = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names)) or "no working GPU"
        heading = f"{self.host} ({hardware.kind}, {cards}{driver}){':' if findings else ': nothing was found.'}"
        self.say("\n".join(["", heading, *report.lines(findings, result["unjudged"])]))
        if path := self.noted_at:
            seen.note_doctor(path, result["findings"], result["unjudged"])
        return result
