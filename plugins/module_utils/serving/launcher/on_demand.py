"""The launcher of an on-demand service. Its unit always runs, and its server only while the demand says so."""

from __future__ import annotations

import contextlib
import subprocess
import threading
import time
from pathlib import Path

from ...client.health.verify import is_ready
from ...common.errors import FleetError, redact
from ...common.humanize import to_log
from ...system import ports
from ..control.servers import await_gpu_release
from ..state.on_demand import POLL, Phase, Signals
from ..supervisors import own_container
from .launcher import SAYS, Launcher
from .sleep import SleepMode

TAKEN = "Its port {} is already in use. Stop the program that uses it, or set another private_port."
KILLED = "Its launcher was killed meanwhile. `journalctl -k` shows whether memory ran out."


class OnDemandLauncher(Launcher):
    def __init__(self, folder: Path, command: list[str]) -> None:
        super().__init__(folder, command)
        self.signals = Signals(self.layout, self.launch.name, folder.name)
        self.sleep_mode = SleepMode(self.launch, self.revision.api_key)
        self.variables = self.sleep_mode.variables
        self.token, self.phase = "", "stopped"
        self.untold: tuple[Phase, str] | None = None  # as on a full disk
        self.has_served = False

    def run(self) -> int:
        with contextlib.suppress(FleetError):  # Docker may not be up yet
            own_container.remove(self.launch.container)  # of a launcher that was killed
        self._await_demand()
        began, follower = time.monotonic(), threading.Thread(target=self._follow_demand, daemon=True)
        self.revision.halt.unlink(missing_ok=True)
        try:
            if not ports.is_free(self.launch.host, self.launch.port):
                raise FleetError(TAKEN.format(self.launch.port))
            follower.start()
            status = super().run()
        except (FleetError, OSError) as error:  # before there was a server
            self.ending.set()
            self._tell("stopped", str(error))
            to_log(f"{SAYS} error: {error}")
            return 1
        follower.join()
        self._tell("stopped", self._cause(time.monotonic() - began) if status and not self.has_served else "")
        if not (status or self.is_stopping):
            self._begin_again()
        return status

    def _await_demand(self) -> None:
        last, demand = self.signals.activity, self.signals.demand
        self.token = last.token
        self._tell("stopped", KILLED if last.phase == "starting" and last.token == demand.token else last.failure)
        to_log(f"{SAYS} waiting for a request")
        while (demand := self.signals.demand).want != "awake" or demand.token == self.token:
            time.sleep(2 * POLL)
            self._tell_again()
        self.token = demand.token
        self._tell("starting")

    def _pause(self) -> int:
        """The front makes the pauses, since it must answer the requests meanwhile."""
        return 0

    def _goes_on(self, server: subprocess.Popen[bytes], pause: float) -> bool:
        return super()._goes_on(server, min(pause, 2 * POLL))

    def _follow_demand(self) -> None:
        while not self.ending.wait(POLL):
            self._tell_again()
            demand = self.signals.demand
            if demand.want == "stopped":
                self.ending.set()
            elif self.phase == "starting":
                if self.ready.is_set() and is_ready(self.launch.url):
                    self._announce()
            elif demand.want == "asleep" and self.phase == "ready":
                self._sleep()
            elif demand.want == "awake" and demand.token != self.token:
                self._wake(demand.token)
        if self.has_served:
            self._tell("stopping")

    def _announce(self) -> None:
        """The front sends keys and prompts to whoever has the port, and it was free while the server was stopped."""
        is_published = self.launch.container and "--network=host" not in self.launch.command  # Docker has bound it
        own = {process.pid for process in self._processes()}
        if is_published or own.intersection(ports.listeners(self.launch.host, self.launch.port)):
            self.has_served = True
            self._tell("ready")
        else:
            self.incident = TAKEN.format(self.launch.port)
            self.ending.set()

    def _sleep(self) -> None:
        try:
            self.sleep_mode.sleep()
            self._tell("asleep")
        except FleetError as error:
            self._give_up(f"it could not sleep: {error}")

    def _wake(self, token: str) -> None:
        """If that fails, the token is still good for a start."""
        try:
            if self.phase == "asleep":
                self.sleep_mode.wake()
            self.token = token
            self._tell("ready")
        except FleetError as error:
            self._give_up(f"it could not wake: {error}")

    def _give_up(self, why: str) -> None:
        if not self.ending.is_set():
            to_log(f"{SAYS} stopping the server, because {why}")
            with contextlib.suppress(OSError):
                self.revision.note(f"the server was stopped, because {why}")
            self.ending.set()

    def _end(self, server: subprocess.Popen[bytes]) -> None:
        pids = {process.pid for process in self._processes()}
        super()._end(server)
        try:
            if self.own_gpus and not self.is_stopping:
                await_gpu_release(self.launch.name, pids)
        except FleetError as error:
            self.incident = str(error)

    def _cause(self, seconds: float) -> str:
        from ...client.logs import diagnosis  # a sound server's launcher does not pay for its tables

        found = diagnosis.consult_kernel_log(diagnosis.LogReader().feed(self.output.tail()), seconds)
        is_ours = not (found.failed and self.incident.startswith("the server exited"))
        return redact(
            f"{self.incident[:1].upper()}{self.incident[1:].rstrip('.')}." if is_ours else str(found),
            self.revision.secrets.values,
        )

    def _tell(self, phase: Phase, failure: str = "") -> None:
        self.phase, self.untold = phase, (phase, failure)
        if error := self._tell_again():
            to_log(f"{SAYS} cannot yet tell the on-demand proxy that it is {phase}: {error}")

    def _tell_again(self) -> OSError | None:
        try:
            if self.untold:
                self.signals.tell(self.untold[0], self.token, self.untold[1])
        except OSError as error:
            return error
        self.untold = None
        return None
