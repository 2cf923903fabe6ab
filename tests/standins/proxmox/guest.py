"""Makes a test host a VM: it has no SSH until the hypervisor starts it, and then does what cloud-init would."""

import json
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

DONE = Path("/run/cloud-init-done")
COMMAND = f"#!/bin/sh\nuntil [ -e {DONE} ]; do sleep 0.2; done\necho 'status: done'\nexit 2\n"
ACCOUNT = """
id "$0" || useradd --create-home "$0"
mkdir -p "/home/$0/.ssh"; printf %s "$1" >"/home/$0/.ssh/authorized_keys"
"""
HOST_KEYS = "rm /etc/ssh/ssh_host_*; ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key"

Path("/usr/local/bin/cloud-init").write_text(COMMAND)
Path("/usr/local/bin/cloud-init").chmod(0o755)
host_keys = 0
with socket.create_server(("", 7070)) as server:
    while True:
        line, _ = server.accept()
        with line, line.makefile() as stream:
            config = json.loads(stream.readline())
            subprocess.run(["sh", "-c", f"rm -f {DONE}; systemctl stop ssh"], check=True)
        if config:
            time.sleep(2)
            login = config["ciuser"], urllib.parse.unquote(config["sshkeys"])
            subprocess.run(["sh", "-ec", ACCOUNT, *login], check=True)
            if host_keys != (host_keys := config["host_keys"]):
                subprocess.run(["sh", "-ec", HOST_KEYS], check=True)
            subprocess.run(["systemctl", "start", "ssh"], check=True)
            time.sleep(4)  # a run that does not wait finds no sudo
            Path("/etc/sudoers.d/90-cloud-init-users").write_text(f"{login[0]} ALL=(ALL) NOPASSWD:ALL\n")
            DONE.touch()
