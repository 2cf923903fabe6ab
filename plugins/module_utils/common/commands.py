"""Running other programs, never through a shell."""

from __future__ import annotations

import collections
import contextlib
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .errors import FleetError, required

Argv = Sequence[str | Path]
QUOTED_LINES = 15
DYING_SECONDS = 1.0


class CommandError(FleetError):
    def __init__(self, argv: Argv, ending: str, output: str) -> None:
        self.full_output = output
        self.output = "\n".join(output.strip().splitlines()[-QUOTED_LINES:])
        super().__init__(f"{Path(argv[0]).name} {ending}" + (f":\n{self.output}" if self.output else "."))


class NoAnswerError(CommandError):
    """It ran out of time."""


def run(
    argv: Argv, env: Mapping[str, str] | None = None, cwd: Path | None = None, stdin: str = "", timeout: float = 600
) -> str:
    """The standard output of a short command."""
    done = attempt(argv, env, cwd, stdin, timeout)
    if done.returncode:
        raise CommandError(argv, f"failed with status {done.returncode}", done.stderr or done.stdout)
    return done.stdout


def attempt(
    argv: Argv, env: Mapping[str, str] | None = None, cwd: Path | None = None, stdin: str = "", timeout: float = 600
) -> subprocess.CompletedProcess[str]:
    """Whatever its status. Unlike subprocess.run, this gives up on a process that a driver holds beyond SIGKILL."""
    process = _start(argv, env, cwd, subprocess.PIPE)
    try:
        stdout, stderr = process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        raise NoAnswerError(argv, f"timed out after {timeout:.0f} s", "") from None
    finally:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(DYING_SECONDS)
        for stream in filter(None, (process.stdout, process.stderr)):
            stream.close()
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)


def follow(
    argv: Argv,
    on_line: Callable[[str], None],
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
) -> None:
    """Run a long command and hand over each line of both its outputs as it comes."""
    last: collections.deque[str] = collections.deque(maxlen=QUOTED_LINES)
    with _start(argv, env, cwd, subprocess.STDOUT) as process:
        into, lines = required(process.stdin), required(process.stdout)
        try:
            into.write(stdin)
            into.close()
            for line in lines:
                last.append(line)
                on_line(line.rstrip("\n"))
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise CommandError(argv, f"failed with status {process.returncode}", "".join(last))


def _start(argv: Argv, env: Mapping[str, str] | None, cwd: Path | None, stderr: int) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    try:
        # pylint: disable-next=ansible-bad-function  # run_command needs a module, and waits for the end
        return subprocess.Popen(
            argv, env=env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=stderr, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise CommandError(argv, "is not installed", "") from None
