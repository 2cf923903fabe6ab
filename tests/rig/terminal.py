"""A command of a test host's user, on a terminal of its own."""

import contextlib
import subprocess

from tests.rig.fleet import Run
from tests.rig.hosts import USER


@contextlib.contextmanager
def on_terminal(host, command, env):
    variables = [f"--env={name}={value}" for name, value in {**env, "TERM": "xterm"}.items()]
    docker = ["docker", "exec", "-i", "-u", USER, "-w", f"/home/{USER}", *variables, host.container.id]
    script = ["timeout", "3000", "script", "--quiet", "--return", "--command", f"stty cols 200; exec {command}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*docker, *script, "/dev/null"], **pipes) as process:
        try:
            yield Terminal(process)
        finally:
            process.kill()


class Terminal:
    def __init__(self, process):
        self._process, self._shown, self._read = process, b"", 0

    def expect(self, text):
        while (found := self._shown.find(text.encode(), self._read)) < 0:
            more = self._process.stdout.read(65536)
            assert more, f"It ended without {text!r}:\n{self._shown[-6000:].decode(errors='replace')}"
            self._shown += more
        self._read = found + len(text.encode())

    def answer(self, question, keys):
        self.expect(question)
        self._process.stdin.write(keys.encode())

    def end(self, answers=None):
        """All that it has shown. `answers` has the keys to type for each question that may still come."""
        while more := self._process.stdout.read(65536):
            self._shown += more
            for question, keys in (answers or {}).items():
                if question.encode() in self._shown[self._read :]:
                    self.answer(question, keys)
        return Run(self._process.wait(), self._shown.decode(errors="replace"))
