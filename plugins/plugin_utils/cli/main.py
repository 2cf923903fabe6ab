"""The frame of the command. Each subcommand is a module with HELP, add_arguments(parser) and run(arguments).

Its DETAILS, if any, end its --help and its part of the manual. A paragraph that is indented is an example.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import importlib.metadata
import os
import sys
import textwrap
from collections.abc import Sequence

from ...module_utils.common.errors import FleetError, explain

COMMANDS = (
    "serve",
    "try",
    "apply",
    "status",
    "logs",
    "stop",
    "start",
    "restart",
    "history",
    "rollback",
    "disk",
    "remove",
    "tune",
    "outdated",
    "upgrade",
    "bisect",
    "init",
    "suggest",
    "import",
    "check",
    "render",
    "diff",
    "probe",
    "bench",
    "diagnose",
    "report",
    "clients",
    "monitoring",
    "completion",
)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is its own, and would look again and again for garbage among imports
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if "_ARGCOMPLETE" in os.environ:  # the shell asks, after a Tab
        from . import completion

        completion.answer(_parser(os.environ.get("COMP_LINE", "").split()[1:]))
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser(words).parse_args(words)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (FleetError, OSError) as error:
        print(f"vllm-fleet: {explain(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status


def _parser(words: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vllm-fleet",
        description="Serve models with vLLM on your own machines. Begin with: vllm-fleet serve MODEL",
        epilog="For a command's options and examples: vllm-fleet COMMAND --help",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {_version()}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        # A command pays only for its own imports. The overview needs them all.
        if words[:1] not in ([name], ["-h"], ["--help"]):
            commands.add_parser(name)
            continue
        module = importlib.import_module(f".{name}", __package__)
        command = commands.add_parser(name, help=module.HELP, formatter_class=argparse.RawDescriptionHelpFormatter)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
        command.usage = _usage(command)
        command.description = _wrapped(module.HELP)
        command.epilog = _wrapped(getattr(module, "DETAILS", "") + (f"\n{command.epilog}" if command.epilog else ""))
    return parser


def _usage(command: argparse.ArgumentParser) -> str:
    """argparse's own spells out every option, which buries the arguments that one has to give."""
    words = ["%(prog)s", "[OPTIONS]"]
    for action in command._actions:
        name = str(action.metavar or "|".join(action.choices or [action.dest.upper()]))
        if not action.option_strings:
            words.append(name if action.required else f"[{name}]")
        elif action.required:
            words.append(f"{action.option_strings[-1]} {name}")
    return " ".join(words)


def _wrapped(text: str) -> str:
    paragraphs = text.strip("\n").split("\n\n")
    return "\n\n".join(
        part if part[:1] == " " else textwrap.fill(part, 79, break_on_hyphens=False) for part in paragraphs
    )


def _version() -> str:
    try:
        return importlib.metadata.version("vllm-fleet")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"
