"""`make demo` as a new user meets it: on a bare host, without root, in a fresh copy of the working tree."""

import contextlib
import json
import shlex
import tempfile
from pathlib import Path

from tests.rig import hosts, machine, tutorial
from tests.rig.hosts import USER

CHECKOUT = f"/home/{USER}/vllm fleet"  # the space is part of the test


@contextlib.contextmanager
def proven(suite, *, wheels=True):
    """Follow its tutorial, and get a tool call on the way; then yield the host, which a failure leaves in place."""
    host = hosts.start(f"demo-{suite}", suite, wheels=wheels)
    host.install("make", "git")
    host.put(f"{USER} ALL=(ALL) NOPASSWD: ALL\n", "/etc/sudoers.d/demo", mode=0o440)
    copy_working_tree(host)
    env = {key: value for key, value in hosts.node_environment().items() if wheels or key != "PIP_FIND_LINKS"}

    for command, run in tutorial.follow("no-gpu.md", host, CHECKOUT, env):
        if command == "make demo":
            host.install("curl")
            _require_tool_call(host, run.output.splitlines()[-1])
        elif command.startswith("curl "):
            assert "Paris" in run, run
    assert not host.run("ss -Hltn sport = :8000").stdout, "port 8000 is open after `make demo-stop`"
    machine.wait_until(
        lambda: host.run(f"pgrep -u {USER}", check=False).rc,
        f"{USER} still has processes on {host.name}, although `make demo-stop` has ended.",
        seconds=10,
    )
    yield host
    host.remove()


def _require_tool_call(host, curl_line):
    assert curl_line.startswith("curl "), f"`make demo` ends with no curl line: {curl_line}"
    reply = json.loads(host.run(curl_line).stdout)
    calls = reply["choices"][0]["message"].get("tool_calls") or []
    assert [call["function"]["name"] for call in calls] == ["get_weather"], f"no tool call in {reply}"


def copy_working_tree(host):
    listed = machine.run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=machine.CHECKOUT)
    with tempfile.TemporaryDirectory() as scratch:
        listing, bundle = Path(scratch, "files"), Path(scratch, "tree.tar")
        listing.write_text(listed)
        # git also lists files whose deletion is not committed yet.
        machine.run("tar", "-cf", bundle, "--ignore-failed-read", "-C", machine.CHECKOUT, "--null", "-T", listing)
        host.put(bundle, "/var/tmp/tree.tar")
    host.run(f"mkdir {shlex.quote(CHECKOUT)} && tar -xf /var/tmp/tree.tar -C {shlex.quote(CHECKOUT)}", user=USER)
