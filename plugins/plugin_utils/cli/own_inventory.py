"""The inventory that `serve` keeps for this machine, for a user who has no other."""

from __future__ import annotations

import functools
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

from ...module_utils.common import files
from ..config.snippets import VaultReference, dump
from .init import STARTER, SUFFIX

FOR_DOWNLOADS = re.compile(
    r"(?i:(https?|no|all)_proxy)|HF_ENDPOINT|HF_HUB_(DISABLE_XET|\w+_TIMEOUT)|SSL_CERT_FILE"
    r"|PIP_((EXTRA_)?INDEX_URL|FIND_LINKS)|UV_(DEFAULT_)?INDEX"
)
# Passed on even if they are not set yet: people set them after a download has failed.
USUAL = ("HF_TOKEN", "HF_ENDPOINT", "PIP_INDEX_URL", "SSL_CERT_FILE", "HTTPS_PROXY", "https_proxy", "no_proxy")
ABOUT = "# sudo drops your shell's variables, so vllm_environment passes on those that downloads need."


def folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "vllm-fleet").absolute()


def hosts_file() -> Path:
    return folder() / "inventory/hosts.yml"


def this_host() -> str:
    return socket.gethostname().partition(".")[0]


def is_the_default() -> bool:
    """Neither an ansible.cfg nor the environment names an inventory, and /etc/ansible/hosts lists nothing."""
    from ansible import constants

    sources, origin = constants.config.get_config_value_and_origin("DEFAULT_HOST_LIST")
    return origin == "default" and not any(_has_content(Path(source)) for source in sources)


def create() -> None:
    """It is laid out like one from `init`, so ansible-playbook works in its folder."""
    for template in (STARTER / "ansible.cfg", STARTER / f"site.yml{SUFFIX}"):
        if not (target := folder() / template.name.removesuffix(SUFFIX)).exists():
            files.write(target, template.read_text())
    names = sorted({*USUAL, *filter(FOR_DOWNLOADS.fullmatch, os.environ)})
    environment = {name: VaultReference(f"{{{{ lookup('env', '{name}') or none }}}}") for name in names}
    machine = {"ansible_connection": "local", "vllm_environment": environment}
    files.write(hosts_file(), f"---\n{ABOUT}\n" + dump({"all": {"hosts": {this_host(): machine}}}))


def sources(given: list[str]) -> list[str]:
    """Those after -i, else Ansible's own, else this one."""
    from ansible import constants

    if given:
        return given
    return [str(hosts_file())] if hosts_file().exists() and is_the_default() else list(constants.DEFAULT_HOST_LIST)  # type: ignore[attr-defined]


@functools.cache
def sudo_needs_password() -> bool:
    """-k passes over a password that sudo remembers, since Ansible's sudo would not find it."""
    if os.geteuid() == 0 or not shutil.which("sudo"):
        return False
    return subprocess.run(["sudo", "-kn", "true"], capture_output=True, check=False).returncode != 0


def _has_content(path: Path) -> bool:
    """Some distributions install a file of comments."""
    return path.is_dir() or any(line.strip()[:1] not in ("", "#") for line in files.read(path).splitlines())
