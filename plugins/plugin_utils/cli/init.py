"""vllm-fleet init: an inventory of one's own, outside the checkout."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from ...module_utils.common.errors import FleetError

HELP = "Start an inventory in a folder, with an ansible.cfg and a site.yml."
DETAILS = """
If one of the files exists, it writes nothing.
"""
STARTER = Path(__file__).parent.parent / "starter"
SUFFIX = ".in"  # keeps linters and Ansible from taking the templates for this collection's own files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="where to write; created if it is missing")


def run(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.folder
    found = [STARTER / "ansible.cfg", *STARTER.rglob(f"*{SUFFIX}")]
    templates = {folder / str(path.relative_to(STARTER)).removesuffix(SUFFIX): path for path in found}
    if taken := sorted(str(target) for target in templates if target.exists() or target.is_symlink()):
        raise FleetError(f"Nothing was written, so as not to overwrite {', '.join(taken)}. Choose another folder.")
    for target, template in sorted(templates.items()):
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as stream:
            stream.write(template.read_bytes())
        print(f"Wrote {target}")
    print(
        "\nPut your machine's address in inventory/hosts.yml and its model in inventory/host_vars/gpu01.yml. Then:\n"
        f"\n  cd {shlex.quote(str(folder))}\n  vllm-fleet check\n  ansible-playbook site.yml"
    )
    return 0
