"""What a unit runs. It is the server's parent from the start to the last child, and its watchdog.

It adds the secrets, which no unit may hold, and lets the servers of a node start one after another, at boot too.
After a failure it pauses first.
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

from ...client.health.verify import is_ready
from ...client.logs.stopwatch import Stopwatch, in_words
from ...common import files
from ...common.humanize import to_log
from ...schema.parts import GATEWAY
from ...scripts.vllm_fleet_key import REVISION_VARIABLE
from ...system import docker, gpus, page_cache, processes
from ...system.layout import Layout
from ..control import engine_ports
from ..control.startup import LOOK_EVERY, StartSample, StartTimeout
from ..gateway import out_of_rotation
from ..launch.launch import secret_env
from ..multinode.heartbeat import Heartbeat
from ..multinode.protocol import RankLost
from ..state import retries, starts
from ..state.revisions import Revision
from ..state.units import STOP_GRACE
from ..supervisors import own_container
from . import image_probe, read_ahead, start_settings, watchdog
from .output import Output
from .watchdog import MemoryGuard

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
        self.is_stopping = False
        self.heartbeat = Heartbeat(self.launch.span, self.ending) if self.launch.span else None
        self.lost_rank = ""
        self.ports = engine_ports.PortCloser(self.launch, _say)
        self.guard = MemoryGuard(self.revision, self.launch)
        self.longest_silence = min(60, self.launch.health.stall_timeout / 2)
        self.own_gpus: list[gpus.Gpu] = []
        self.variables: dict[str, str] = {}  # secret ones for the server, besides its own
        self.stopwatch = Stopwatch()
        self.output = Output(self._see)

    def _see(self, piece: bytes) -> None:
        """Each start has its own stopwatch."""
        self.stopwatch.see(piece)

    def run(self) -> int:
        failures = self._pause()
        with self.layout.start_lock.open() as turn:
            try:
                self._get_ready(turn)
            except RankLost as error:
                _say(f"starting again, because {error}")
                self._begin_again()
            retries.write(self.revision.folder, failures + 1, is_due=True)  # beforehand, as it may be killed too
            server = self._spawn()
            self._await_ready(server)
        if self.launch.part.has_api:
            threading.Thread(target=self._watch_engine, daemon=True).start()
        ready_at = time.monotonic()
        while self._goes_on(server, 0.5):
            if failures and time.monotonic() - ready_at > retries.STEADY_SECONDS:
                failures = 0
                retries.write(self.revision.folder, 1, is_due=True)
        if not self.ending.is_set():
            self.incident = f"the server exited with status {server.returncode}"
        self._end(server)
        if self.incident:
            _say(self.incident)
            with contextlib.suppress(OSError):
                self.revision.note(self.incident)
        if self.is_stopping:
            retries.forget(self.revision.folder)
        elif self.lost_rank and not self.incident:
            _say(f"the server was stopped, because {self.lost_rank}")
            retries.write(self.revision.folder, failures)
            self._begin_again()
        elif failures > 1:  # a running supervisord may still have a limit on starts
            self._begin_again()
        return int(bool(self.incident))

    def _pause(self) -> int:
        """Returns the number of failures in a row. A stop ends the pause, and clears them."""
        folder, lacked_memory = self.revision.folder, self.revision.halt.exists()
        before = retries.read(folder)
        if seconds := before.pause(lacked_memory):
            for number in STOP_SIGNALS:
                signal.signal(number, self._stop)
            retries.write(folder, before.failures, True, os.getpid(), until := time.time() + seconds)
            _say(replace(before, until=until).outlook(lacked_memory))
            self.ending.wait(seconds)
            while lacked_memory and not self.ending.is_set() and not self.guard.has_room():
                self.ending.wait(LOOK_EVERY)
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            if self.is_stopping:
                retries.forget(folder)
                raise SystemExit(0)
            self.revision.halt.unlink(missing_ok=True)
        if seconds or before.is_due:
            retries.write(folder, before.failures)
        return before.failures

    def _get_ready(self, turn: IO[str]) -> None:
        def prepare() -> None:
            if self.launch.part.runs_vllm:  # other nodes may be serving while this one's model loads
                self._await_turn(turn)
            self.stopwatch.enter("launcher")
            self.own_gpus = self._await_gpus()
            if self.launch.gpus != [] and (message := page_cache.request()):
                _say(message)
            self.stopwatch.enter("waiting")

        self.stopwatch = Stopwatch()
        self.stopwatch.enter("waiting")
        if not self.heartbeat:
            return prepare()
        try:
            self.heartbeat.form(self._note_wait)
        finally:
            self.revision.waiting.unlink(missing_ok=True)
        return self.heartbeat.in_order(prepare, _say, self.longest_silence)

    def _note_wait(self, missing: str) -> None:
        if files.read(self.revision.waiting) != (text := f"waiting for its rank on {missing}"):
            _say(text)
            with contextlib.suppress(OSError):
                files.write(self.revision.waiting, text)

    def _begin_again(self) -> NoReturn:
        """As the same process, so that its supervisor sees no failure."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if self.is_stopping:
            raise SystemExit(0)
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
        if not (present := gpus.present()):
            _say("waiting for nvidia-smi to show a GPU")
            self.stopwatch.enter("waiting")
            processes.wait_until(gpus.present, DRIVER_WAIT, pause=0.5)
            self.stopwatch.enter("launcher")
        return gpus.chosen(present or gpus.present(), self.launch.gpus)

    def _command(self) -> tuple[list[str], dict[str, str], str]:
        """With its variables and its standard input. All three can differ from one start to the next."""
        command, own_gpus, secrets, fed = self.command, self.own_gpus, secret_env(self.revision.secrets), ""
        held = out_of_rotation.variables(self.layout, self.launch.name, self.revision.folder.name)
        held |= self.ports.before_start(self.heartbeat.addresses if self.heartbeat else ()) | self.variables
        without_p2p, flags = start_settings.p2p_overrides(self.layout, self.launch.env, command, own_gpus)
        if without_p2p:
            _say("starting without P2P, because its proof no longer holds. Run site.yml with vllm_allow_downtime.")
            held, command = held | without_p2p, [*command, *flags]
        command, added = start_settings.apply(self.launch, command, own_gpus)
        if self.launch.container:
            own_container.remove(self.launch.container)
            gpus.make_device_files(own_gpus)
            # Any daemon-reload takes away GPUs that only --gpus gave. The files' names can change with a boot.
            devices = [f"--device={path}" for path in gpus.device_files(own_gpus)]
            command = [*command[:2], *devices, *(f"--env={name}" for name in held), *command[2:]]
            command = docker.fitted_run_command(command, self.launch.runtime)
            has_shell = image_probe.has_answered(self.launch)
            command, fed = start_settings.secrets_on_input(
                command, self.launch.runtime, secrets | self.variables, has_shell
            )
        env = {**os.environ, **added, **secrets, **held}
        if self.launch.part is GATEWAY:
            env[REVISION_VARIABLE] = str(self.revision.folder)
        return command, env, fed

    def _spawn(self) -> subprocess.Popen[bytes]:
        self.stopwatch.enter("launcher")
        command, env, fed = self._command()
        self.stopwatch.enter("imports")
        prctl = ctypes.CDLL(None).prctl
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphaned workers stay ours to end
        for number in STOP_SIGNALS:
            signal.signal(number, self._stop)
        # If this process is killed, supervisord would leave the server running.
        tether = partial(prctl, PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
        with os.fdopen(files.memory_file(), "w+b") as given, self.output.pipe() as log:
            given.write(os.fsencode(fed))
            given.seek(0)
            stdin = given if fed else subprocess.DEVNULL
            # pylint: disable-next=ansible-bad-function  # run_command needs a module, and waits for the end
            server = subprocess.Popen(
                command, env=env, cwd=self.launch.cache, stdin=stdin, stdout=log, stderr=log, preexec_fn=tether
            )
        if self.launch.is_guarded(self.own_gpus):
            self.guard.watch(self._kill, self.ready, self.ending)
        read_ahead.begin(self.launch, self.own_gpus, lambda: self.ready.is_set() or self.ending.is_set())
        return server

    def _stop(self, *__: object) -> None:
        self.is_stopping = True
        self.ending.set()

    def _await_ready(self, server: subprocess.Popen[bytes]) -> None:
        """For starts that no switch watches, as at boot. It allows more time than a switch, whose verdict says more."""
        if self.heartbeat and not self.launch.part.has_api:
            return self._await_head(server, self.heartbeat)
        health = self.launch.health
        lenient = replace(health, stall_timeout=health.stall_timeout + 600, phase_timeout=2 * health.phase_timeout)
        timeout = StartTimeout(lenient, StartSample.of(self._processes()))
        while self._goes_on(server, 0.02 if self.stopwatch.phase == "api" else 0.25) and not is_ready(self.launch.url):
            is_due = time.monotonic() - timeout.last.time > LOOK_EVERY
            if is_due and (verdict := timeout.exhausted(StartSample.of(self._processes()))):
                self.incident = f"the watchdog restarted the server: it {verdict}"
                self.ending.set()
        if self.heartbeat and not self.ending.is_set() and server.poll() is None:
            self.heartbeat.tell("ready")
        return self._end_start(server)

    def _await_head(self, server: subprocess.Popen[bytes], heartbeat: Heartbeat) -> None:
        """The head judges the start. A rank that idles meanwhile says so, or it would pass for stalled."""
        said_at = time.monotonic()
        while self._goes_on(server, 0.25) and not heartbeat.head_is_ready:
            if time.monotonic() - said_at > self.longest_silence:
                _say(f"{heartbeat.span.hosts[0]} is still starting")
                said_at = time.monotonic()
        self._end_start(server)

    def _end_start(self, server: subprocess.Popen[bytes]) -> None:
        seconds = self.stopwatch.stop()
        self.ready.set()
        if self.ending.is_set() or server.poll() is not None:
            image_probe.forget(self.launch)  # outdated limits can keep a container from starting
        elif self.launch.part.runs_vllm:
            starts.add(self.revision, starts.Start(time.time(), seconds, self.stopwatch.vllm))
            _say(f"the start took {in_words(seconds)}")

    def _goes_on(self, server: subprocess.Popen[bytes], pause: float) -> bool:
        self.container_pid = self.container_pid or own_container.main_pid(self.launch.container)
        self.ports.follow(self.container_pid)
        # Orphans that have ended, without taking the server's own status away.
        while (ended := _ended_child()) not in (0, server.pid):
            with contextlib.suppress(ChildProcessError):  # a command of another thread, which was quicker
                os.waitpid(ended, 0)
        try:
            if self.heartbeat and server.poll() is None and not self.ending.is_set():
                self.heartbeat.listen()
        except RankLost as error:
            self.lost_rank = f"its rank on {error}"
            self.ending.set()
        return server.poll() is None and not self.ending.wait(pause)

    def _processes(self) -> list[processes.Process]:
        return [item for item in processes.tree([os.getpid(), self.container_pid]) if item.pid != os.getpid()]

    def _kill(self, reason: str) -> None:
        self.incident = f"error: the watchdog killed the server: {reason} (health.memory_guard sets the floor)"
        self.ending.set()
        processes.send(self._processes(), signal.SIGKILL)

    def _watch_engine(self) -> None:
        if reason := watchdog.until_frozen(self.revision, self._processes, self.ending):
            self.incident = f"the watchdog restarted the server: {reason}"
            self.ending.set()

    def _end(self, server: subprocess.Popen[bytes]) -> None:
        """vLLM ends its own workers best; whatever is left after that is killed."""
        self.ending.set()
        if self.heartbeat:
            self.heartbeat.cut()
        processes.send(self._processes(), signal.SIGCONT)
        server.terminate()  # the docker client passes it on
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(STOP_GRACE if self.launch.part.has_api else WORKER_GRACE)
        own_container.remove(self.launch.container)
        self.container_pid = 0
        processes.end(self._processes(), grace=0)
        self.output.finish()
        self.guard.end()


def _ended_child() -> int:
    try:
        child = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return 0
    return child.si_pid if child else 0


def _say(text: str) -> None:
    to_log(f"{SAYS} {text}")
