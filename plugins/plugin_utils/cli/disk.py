"""vllm-fleet disk: what takes space on each node, and what holds it."""

from __future__ import annotations

import argparse
import dataclasses
import json
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from ...module_utils.common.humanize import count, size
from ...module_utils.operations.prune import disk, usage
from ..summary import table
from ..workflows.operate import prune
from .changing import answers
from .nodes import Nodes
from .options import add_node_options

HELP = "Show what takes disk space on each node, and which service uses it."
DETAILS = """
It lists the weights, images, environments and caches that vllm-fleet made, not your own model folders or Hugging Face
cache. Hard-linked files count once, and images that share layers each count in full.

--json prints `{HOST: {model_dir, space, items}}`, with sizes in bytes.
"""
SMALL = 10_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_node_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    nodes = Nodes(arguments)
    found = answers(nodes.each(nodes.hosts, lambda host: host.node.call(disk.survey, prune.named(host))))
    if arguments.json:
        print(json.dumps({host: dataclasses.asdict(survey) for host, survey in found.items()}, indent=2))
    else:
        if rows := [row for host, survey in found.items() for row in _rows(host, survey)]:
            print(table.render(rows), end="\n\n")
        for host, survey in found.items():
            print("\n".join(f"{host}: {note}" for note in _notes(host, survey, nodes.inventory.sources)))
    return 0 if len(found) == len(nodes.hosts) else 1


def _rows(host: str, survey: disk.Survey) -> Iterator[table.Row]:
    small = [item for item in survey.items if item.size < SMALL and item.kind != "model"]
    for item in survey.items:
        if item not in small:
            holders = ", ".join(map(str, usage.strongest(item.holders))) or item.kept or "nothing"
            yield {
                "host": host,
                "size": size(item.size),
                "kind": item.kind,
                "name": _name(item, survey),
                "held by": holders,
            }
    if small:
        total = size(sum(item.size for item in small))
        yield {"host": host, "size": total, "kind": "other", "name": count(len(small), "small item")}


def _name(item: disk.Item, survey: disk.Survey) -> str:
    if item.kind != "model":
        return item.name
    path = PurePosixPath(item.name).relative_to(survey.model_dir)
    return f"{path.parent} ({'unfinished' if path.name.startswith('.') else path.name[:8]})"


def _notes(host: str, survey: disk.Survey, sources: list[str]) -> Iterator[str]:
    where = shlex.join(["-l", host, *(word for source in sources for word in ("-i", source))])
    for space in survey.space:
        yield f"{size(space.free)} of {size(space.total)} free on the disk of {space.path}"
    free = [item for item in survey.items if not item.kept and all(who.why == usage.ROLLBACK for who in item.holders)]
    for model in [PurePosixPath(item.name).relative_to(survey.model_dir) for item in free if item.kind == "model"][:1]:
        yield f"to delete one model: vllm-fleet remove {model.parent} --delete-weights {where}"
    if unused := sum(item.size for item in free if not item.holders):
        command = f"ansible-playbook gpufleet.vllm.prune {where} -e vllm_allow_delete=true"
        yield f"to delete the {size(unused)} that nothing holds: {command}"
