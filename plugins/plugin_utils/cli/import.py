"""vllm-fleet import: a pasted launch becomes inventory."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from pathlib import Path

from ...module_utils.common.errors import required
from ...module_utils.system.gpus import Gpu
from ..importer import copies, paste, writing
from ..importer.service.additions import base_and_build
from ..inventory import user_files
from . import pastes
from .runtime_option import runtime_of

HELP = "Turn a pasted command, script, Compose file, unit or recipe into inventory."
DETAILS = """
  vllm-fleet import post.txt --into inventory/host_vars/spark01.yml

The text must be UTF-8, and is never run. Notes go to standard error. It exits with 1 if it finds no launch, and with
3 if it had to leave out a launch or something that a server needs.

--into only inserts text, so comments, anchors and vaulted values stay. A service that the file has already is not
added again, and a name that is taken gets a number.

--json prints a list of `{model, image, args, env, name, service, notes, secrets}`. `args` has flags by their long
names, with `--no-x` as `"x": false`. `env` is what the server would get from the paste, without secrets. `service` is
the inventory's entry.
"""
HIDES = "Changed: the file now has vllm_services, which hides any that a group gives this host."
NOT_COPIED = "Not given: the files in .files that it names. Import with --into, which copies them there."
OWN_RUNTIME = "Left out: --runtime, since the paste names its own. To use another, edit the service's runtime."
INCOMPLETE = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="-", help="a file, a git URL or @CATALOGUE/NAME; by default, standard input"
    )
    parser.add_argument("--into", type=Path, metavar="FILE", help="add the services to this file in host_vars")
    parser.add_argument("--name", default="", help="the service's name; further ones get a number")
    parser.add_argument(
        "--runtime", help="the runtime, if the paste names none: a name from vllm_runtimes, an image, or vllm==VERSION"
    )
    parser.add_argument(
        "--hardware", metavar="NAME", help='the GPUs, for one of vLLM\'s own recipes, as in "2x RTX 5090"'
    )
    pastes.add_arguments(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="accept the recipe's mods without asking")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    gpus = _gpus(arguments.hardware) if arguments.hardware else []
    runtime = runtime_of(arguments.runtime)
    imported = pastes.read(arguments.file, arguments, arguments.name, runtime, gpus)
    for entry in imported:
        base, _additions = base_and_build(entry.service["runtime"])
        if runtime and base != runtime:
            entry.notes.append(OWN_RUNTIME)
    if len(imported) > 1 and any(entry.service.get("state") == "stopped" for entry in imported):
        imported[0].general_notes.append(f"Guessed: you want all of {pastes.choice(imported)}")
    missing = [note for entry in imported for note in entry.missing]
    status = INCOMPLETE if missing else 0
    if arguments.into:
        is_first = not user_files.has_services(arguments.into)
        if not _copy_files(imported, arguments):
            return 1
        imported = writing.add_to_file(arguments.into, imported)
        for entry in imported[:is_first]:
            entry.notes.append(HIDES)
            entry.general_notes.append(HIDES)
    for entry in imported:
        entry.notes += [NOT_COPIED] * bool(entry.copies and not arguments.into)
    if arguments.json:
        more = ("name", "service", "notes", "secrets")
        print(json.dumps([entry.pasted | {key: getattr(entry, key) for key in more} for entry in imported], indent=2))
        return status
    if not arguments.into:
        sys.stdout.write(writing.as_yaml(imported))
        sys.stdout.flush()
    _print_notes(imported, missing)
    if any(entry.secrets for entry in imported):
        print(writing.VAULT_ADVICE, file=sys.stderr)
    if arguments.into:
        names = ", ".join(entry.name for entry in imported)
        print(f"Added {names} to {arguments.into}." if names else f"{arguments.into} has all of this already.")
    return status


def _gpus(hardware: str) -> list[Gpu]:
    from .suggest import named_hardware  # only this option pays for its imports

    return required(named_hardware(hardware)).gpus


def _copy_files(imported: list[paste.Imported], arguments: argparse.Namespace) -> bool:
    """Whether the user agrees."""
    writing.add_to_file(arguments.into, imported, write=False)  # a file that is refused gets no copies
    inventory = user_files.inventory_folder_of(arguments.into)
    new = copies.new_in(inventory, (copy for entry in imported for copy in entry.copies))
    if code := new and copies.code_of(new, copies.set_aside(new)):
        from .changing import is_confirmed

        with contextlib.redirect_stdout(sys.stderr):
            print(code)
            if not arguments.yes and not is_confirmed():
                return False
    for copy in new:
        copy.write(inventory)
    return True


def _print_notes(imported: list[paste.Imported], missing: list[str]) -> None:
    """What is missing comes last, where it is seen."""
    general = [note for entry in imported for note in entry.general_notes]
    every = dict.fromkeys([*general, *(note for entry in imported for note in entry.notes), *missing])
    for note in sorted(every, key=missing.__contains__):
        names = [entry.name for entry in imported if note in entry.notes]
        about = "each service" if len(names) == len(imported) > 1 else ", ".join(names)
        print(note if note in general or not names else f"{about}: {note}", file=sys.stderr)
