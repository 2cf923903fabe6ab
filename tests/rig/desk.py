"""Someone who has installed the command on their own machine, and types there. Their sudo asks for a password."""

import contextlib
import json
import shlex

from tests.rig import demo, hosts
from tests.rig.fleet import Run
from tests.rig.hosts import SUDO_PASSWORD, USER
from tests.rig.terminal import on_terminal

HOME = f"/home/{USER}"
INVENTORY = f"{HOME}/.config/vllm-fleet/inventory"
COMMAND = f"{HOME}/tool/bin/vllm-fleet"


class Desk:
    def __init__(self, host):
        """Installs it from a copy of the working tree, which is deleted afterwards."""
        self.host, self.env = host, hosts.node_environment()
        host.install("python3-venv", "curl", "openssh-client")
        demo.copy_working_tree(host)
        copy = shlex.quote(demo.CHECKOUT)
        self.shell(f"python3 -m venv tool && tool/bin/pip install -q {copy} && rm -r {copy}")

    def shell(self, line, check=True):
        return self.host.run(f"cd && {line}", user=USER, env=self.env, check=check)

    def write(self, path, content):
        self.host.put(content, path)
        self.host.run(f"chown -R {USER}: {HOME}")

    def type(self, line, status=0):
        """Without a terminal, the password is read from the standard input."""
        result = self.shell(f"echo {shlex.quote(SUDO_PASSWORD)} | {COMMAND} {line}", check=False)
        run = Run(result.rc, result.stdout + result.stderr)
        assert (run.rc, "Traceback" in run, SUDO_PASSWORD in run) == (status, False, False), run
        return run

    def json(self, line, status=0):
        output = self.type(f"{line} --json", status).output
        return json.JSONDecoder().raw_decode(output)[0]

    @contextlib.contextmanager
    def terminal(self, line):
        """The command on a terminal of its own, past its question for sudo's password."""
        with on_terminal(self.host, f"{COMMAND} {line}", self.env) as terminal:
            terminal.answer("Password for sudo: ", f"{SUDO_PASSWORD}\n")
            yield terminal
