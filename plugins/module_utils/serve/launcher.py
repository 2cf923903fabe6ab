"""What a unit runs. It is the server's parent from the start to the last child, and its watchdog.

It adds the secrets, which no unit may hold, and lets the servers of a node start one after another, at boot too.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, NoReturn

from ..gateway import hold
from ..health.verify import is_ready
from ..node import docker, files, gpus, pressure, processes
from ..node.layout import Layout
from ..ranks.tie import Tie
from ..ranks.wire import Parted
from ..scripts.vllm_fleet_key import REVISION_VARIABLE
from ..spark import page_cache
from . import watchdog
from .launch import secret_env
from .revisions import Revision
from .startup import LOOK_EVERY, Patience, Sample
from .units import STAY_STOPPED, STOP_GRACE

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
DRIVER_WAIT = 120
WORKER_GRACE = 5  # a headless rank can ignore SIGTERM, and has no request to finish
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
SAYS = "vllm-fleet:"


class Launcher:
    def __init__(self, folder: Path, command: list[str]) -> None:
        self.revision, self.command = Revision(folder), command
        self.layout, self.launch = Layout(folder.parents[2]), self.revision.launch
        self.ending, self.ready = threading.Event(), threading.Event()
        self.container_pid = 0
        self.incident = ""
        self.halted = self.is_stopping = False
        self.tie = Tie(self.launch.span, self.ending) if self.launch.span else None
        self.lost_rank = ""
        self.longest_silence = min(60, self.launch.health.stall_timeout / 2)
        self.own_gpus: list[gpus.Gpu] = []

    def run(self) -> int:
        if reason := files.read(self.revision.halt):
            _say(f"error: staying stopped, because {reason}. site.yml starts it again.")
            return STAY_STOPPED
        with self.layout.start_lock.open() as turn:
            try:
                self._get_ready(turn)
            except Parted as error:
                _say(f"starting anew, because {error}")
                self._begin_again()
            server = self._spawn()
            self._await_ready(server)
        if not self.launch.is_worker:
            threading.Thread(target=self._watch_engine, daemon=True).start()
        while self._goes_on(server, 0.5):
            pass
        if not self.ending.is_set():
            self.incident = f"the server exited with status {server.returncode}"
        self._end(server)
        if self.incident:
            _say(self.incident)
            with contextlib.suppress(OSError):
                self.revision.note(self.incident + (", and it stays stopped" if self.halted else ""))
        elif self.lost_rank:
            _say(f"the server was stopped, because {self.lost_rank}")
            self._begin_again()
        return STAY_STOPPED if self.halted else int(bool(self.incident))

    def _get_ready(self, turn: IO[str]) -> None:
        def prepare() -> None:
            if not self.launch.is_gateway:  # other nodes may be serving while this one's model loads
                self._await_turn(turn)
            self.own_gpus = self._await_gpus()
            if self.launch.gpus != [] and (said := page_cache.request()):
                _say(said)

        if not self.tie:
            return prepare()
        try:
            self.tie.form(self._note_wait)
        finally:
            self.revision.waiting.unlink(missing_ok=True)
        return self.tie.in_order(prepare, _say, self.longest_silence)

    def _note_wait(self, missing: str) -> None:
        if files.read(self.revision.waiting) != (text := f"waiting for its rank on {missing}"):
            _say(text)
            with contextlib.suppress(OSError):
                files.write(self.revision.waiting, text)

    def _begin_again(self) -> NoReturn:
        """As the same process, so that only the rank at fault uses up the starts that its supervisor allows."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if self.is_stopping:
            sys.exit(0)
        os.execv(sys.orig_argv[0], sys.orig_argv)

    def _await_turn(self, turn: IO[str]) -> None:
        """It says so again and again, or the wait would pass for a stalled start."""
        while not files.try_lock(turn):
            _say("waiting for another server to finish its start")
            processes.wait_until(lambda: files.try_lock(turn), self.longest_silence)

    def _await_gpus(self) -> list[gpus.Gpu]:
        """At boot the driver may still be loading."""
        if self.launch.gpus == []:
            return []
        if not gpus.present():
            _say("waiting for nvidia-smi to show a GPU")
            processes.wait_until(gpus.present, DRIVER_WAIT, pause=2)
        return gpus.chosen(gpus.present(), self.launch.gpus)

    def _spawn(self) -> subprocess.Popen[bytes]:
        command, own_gpus = self.command, self.own_gpus
        held = hold.variables(self.layout, self.launch.name, self.revision.folder.name)
        if self.launch.container:
            self._remove_container()
            gpus.make_device_files(own_gpus)
            # Any daemon-reload takes away GPUs that only --gpus gave. The files' names can change with a boot.
            devices = [f"--device={path}" for path in gpus.device_files(own_gpus)]
            command = [*command[:2], *devices, *(f"--env={name}" for name in held), *command[2:]]
        prctl = ctypes.CDLL(None).prctl
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphaned workers stay ours to end
        for number in STOP_SIGNALS:
            signal.signal(number, self._stop)
        env = {**os.environ, **secret_env(self.revision.secrets), **held}
        if self.launch.is_gateway:
            env[REVISION_VARIABLE] = str(self.revision.folder)
        # If this process is killed, supervisord would leave the server running.
        tether = partial(prctl, PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
        server = subprocess.Popen(command, env=env, cwd=self.launch.cache, stdin=subprocess.DEVNULL, preexec_fn=tether)
        if self.launch.is_guarded(own_gpus):
            pressure.watch(self._memory_limits, self._halt, self.ending)
        return server

    def _stop(self, *_: object) -> None:
        self.is_stopping = True
        self.ending.set()

    def _await_ready(self, server: subprocess.Popen[bytes]) -> None:
        """For starts that no switch watches, as at boot. It cannot read the log, so it allows more time than one."""
        if self.tie and self.launch.is_worker:
            return self._await_head(server, self.tie)
        health = self.launch.health
        lenient = replace(health, stall_timeout=health.stall_timeout + 600, phase_timeout=2 * health.phase_timeout)
        patience = Patience(lenient, Sample.of(self._processes()))
        while self._goes_on(server, 0.25) and not is_ready(self.launch.url):
            is_due = time.monotonic() - patience.last.time > LOOK_EVERY
            if is_due and (verdict := patience.exhausted(Sample.of(self._processes()))):
                self.incident = f"the watchdog restarted the server: it {verdict}"
                self.ending.set()
        if self.tie and not self.ending.is_set() and server.poll() is None:
            self.tie.tell("ready")
        return self.ready.set()

    def _await_head(self, server: subprocess.Popen[bytes], tie: Tie) -> None:
        """The head judges the start. A rank that idles meanwhile says so, or it would pass for stalled."""
        said_at = time.monotonic()
        while self._goes_on(server, 0.25) and not tie.head_is_ready:
            if time.monotonic() - said_at > self.longest_silence:
                _say(f"{tie.span.hosts[0]} is still starting")
                said_at = time.monotonic()
        self.ready.set()

    def _goes_on(self, server: subprocess.Popen[bytes], pause: float) -> bool:
        self.container_pid = self.container_pid or docker.main_pid(self.launch.container)
        # Orphans that have ended, without taking the server's own status away.
        while (ended := _ended_child()) not in (0, server.pid):
            os.waitpid(ended, 0)
        try:
            if self.tie and server.poll() is None and not self.ending.is_set():
                self.tie.listen()
        except Parted as error:
            self.lost_rank = f"its rank on {error}"
            self.ending.set()
        return server.poll() is None and not self.ending.wait(pause)

    def _processes(self) -> list[processes.Process]:
        return [item for item in processes.tree([os.getpid(), self.container_pid]) if item.pid != os.getpid()]

    def _memory_limits(self) -> pressure.Limits:
        return pressure.READY_SERVER if self.ready.is_set() else pressure.STARTING_SERVER

    def _halt(self, reason: str) -> None:
        self.incident, self.halted = f"error: the watchdog killed the server: {reason}", True
        self.ending.set()
        processes.send(self._processes(), signal.SIGKILL)
        files.write(self.revision.halt, reason)

    def _watch_engine(self) -> None:
        if reason := watchdog.until_frozen(self.revision, self._processes, self.ending):
            self.incident = f"the watchdog restarted the server: {reason}"
            self.ending.set()

    def _end(self, server: subprocess.Popen[bytes]) -> None:
        """vLLM ends its own workers best; whatever is left after that is killed."""
        self.ending.set()
        if self.tie:
            self.tie.cut()
        processes.send(self._processes(), signal.SIGCONT)
        server.terminate()  # the docker client passes it on
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(WORKER_GRACE if self.launch.is_worker else STOP_GRACE)
        self._remove_container()
        self.container_pid = 0
        processes.end(self._processes(), grace=0)

    def _remove_container(self) -> None:
        if name := self.launch.container:
            with contextlib.suppress(docker.DockerError):  # it is gone, or on its way
                docker.call("DELETE", f"/containers/{name}", force=1)
            processes.wait_until(lambda: not docker.inspect("containers", name), STOP_GRACE)


def _ended_child() -> int:
    try:
        child = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return 0
    return child.si_pid if child else 0


def _say(text: str) -> None:
    print(SAYS, text, flush=True)
