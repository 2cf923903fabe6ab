"""Follows a tutorial of the manual as its reader does: each command as it is written, on a terminal."""

import re
import shlex

from tests.rig import hosts, machine
from tests.rig.terminal import on_terminal

ANSWERS = {
    "Password for sudo: ": f"{hosts.SUDO_PASSWORD}\n",
    "BECOME password: ": f"{hosts.SUDO_PASSWORD}\n",
    "Go ahead? [y/N] ": "y\n",
}
FOLDER = "~/.tutorial-folder"  # carries a `cd` from one command to the next


def commands(page):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (machine.CHECKOUT / "docs/tutorials" / page).read_text())
    return [line for block in blocks for line in re.split(r"(?<!\\)\n", block) if line]


def follow(page, host, folder, env):
    """Yields each command with what it has shown, so that a test can look at the host in between."""
    host.run(f"echo {shlex.quote(folder)} >{FOLDER}", user=hosts.USER)
    for command in commands(page):
        script = f'. ~/.profile; cd "$(cat {FOLDER})"; trap "pwd >{FOLDER}" EXIT\n{command}'
        with on_terminal(host, shlex.join(["bash", "-c", script]), env) as terminal:
            run = terminal.end(ANSWERS)
        assert (run.rc != 0, "Traceback" in run) == (command.endswith("# fails"), False), f"{command}\n{run}"
        yield command, run
