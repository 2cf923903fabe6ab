"""Writes the manual's generated pages: python -m scripts.reference"""

from __future__ import annotations

import argparse
import importlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.logs.advice import ADVICE
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations.doctor.causes import CAUSES
from ansible_collections.gpufleet.vllm.plugins.module_utils.scripts import vllm_fleet_routes as routes
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.checks.hardware import GPUS
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli import main
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli.options import SHARED
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.service_keys import KEYS, Key
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.settings import ORDERS, SETTINGS
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.monitoring.prometheus import alert_rules

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs/reference"
MARK = "<!-- Written by `python -m scripts.reference`. Edit the code that it reads. -->"
PLUGINS = "ansible_collections.gpufleet.vllm.plugins"
MODULES = sorted(path.stem for path in ROOT.glob("plugins/modules/[a-z]*.py"))

SERVES, HOST_SETTINGS, ONE_RUN = "What a host serves", "Host settings", "Options for one run"
FURTHER_SETTINGS = ("vllm_address", "vllm_peers", "vllm_peer_ports", "vllm_offline")
FURTHER_ORDERS = ("vllm_new_key", "vllm_rollback_service", "vllm_rollback_to")
# The keys that no module has as an option.
FURTHER_SERVICE_KEYS = {
    "nodes": "The hosts that [one model spans](../machines/two-sparks.md), with the head first. Not in a profile.",
    "network": "With `nodes`, the subnet between them. By default the fastest that they share.",
}
FURTHER_RUNTIME_KEYS = {
    "image": "`NAME:TAG`, `NAME@sha256:DIGEST`, or the name or ID of an image on the node.",
    "wheel": "A requirement such as `vllm==0.35.0`, a URL, or a file on the controller or else on the node.",
    "env, args": "As in a service. Its profiles and its own keys override them.",
}


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "&#124;") for cell in line) + " |" for line in lines)


def paragraphs(description: str | list[str]) -> list[str]:
    """In Markdown, from Ansible's markup."""
    parts = [description] if isinstance(description, str) else description
    return [re.sub(r"\b(?:[CMOV]|RV)\(([^)]+)\)", r"`\1`", part) for part in parts]


def cell(description: str | list[str]) -> str:
    return "<br>".join(paragraphs(description))


def role_specs() -> dict[str, dict[str, Any]]:
    paths = sorted(ROOT.glob("roles/*/meta/argument_specs.yml"))
    return {path.parts[-3]: yaml.safe_load(path.read_text())["argument_specs"]["main"] for path in paths}


def module_page(name: str) -> dict[str, Any]:
    return yaml.safe_load(importlib.import_module(f"{PLUGINS}.modules.{name}").DOCUMENTATION)


def options() -> dict[str, dict[str, Any]]:
    """By variable, and then by the role that reads it."""
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for role, spec in role_specs().items():
        for name, option in spec["options"].items():
            found[name][role] = option
    return found


def commands() -> Iterator[str]:
    def rows(actions: Iterable[argparse.Action]) -> Iterator[list[str]]:
        for action in actions:
            value = action.metavar or " or ".join(action.choices or [action.dest.upper()])
            words = [", ".join(action.option_strings), "" if action.nargs == 0 else str(value).replace("|", " or ")]
            yield [f"`{' '.join(filter(None, words))}`", str(action.help)]

    def shared(command: argparse.ArgumentParser) -> list[argparse.Action]:
        return [action for group in command._action_groups if group.title == SHARED for action in group._group_actions]

    (parsers,) = (action.choices for action in main._parser(["-h"])._actions if action.choices)
    yield "# Commands"
    yield "`vllm-fleet COMMAND --help` prints the same. Commands that read an inventory or reach nodes also take:"
    yield table(["Option", "Meaning"], rows(shared(parsers["status"])))
    for name, command in parsers.items():
        yield f"## {name}\n\n{command.description}\n\n```text\n{command.usage % {'prog': command.prog}}\n```"
        own = [action for action in command._actions if action.dest != "help" and action not in shared(command)]
        if own:
            yield table(["Argument", "Meaning"], rows(own))
        for part in filter(None, command.epilog.split("\n\n")):
            yield "```sh\n" + re.sub(r"(?m)^  ", "", part) + "\n```" if part[0] == " " else part


def keys() -> Iterator[str]:
    def restarts(key: Key) -> str:
        return ", ".join(f"`{name}`" for name, inner in key.inner.items() if inner.restarts) or yes(key.restarts)

    def yes(truth: object) -> str:
        return "yes" if truth else "no"

    def described(module: str) -> dict[str, Any]:
        return {name: option["description"] for name, option in module_page(module)["options"].items()}

    service, environment = described("serve_unit") | FURTHER_SERVICE_KEYS, described("source_build")
    kinds = FURTHER_RUNTIME_KEYS | {"source": environment.pop("source"), "build": described("image")["build"]}
    del environment["wait"]
    yield "# Keys of services and runtimes"
    yield "## Service"
    yield (
        "These go into an entry of [`vllm_services` or `vllm_profiles`](inventory.md). *Locked* keys are written to "
        "the lock. *Restarts* says whether another value restarts the server."
    )
    rows = ([f"`{name}`", cell(service[name]), yes(key.locked), restarts(key)] for name, key in KEYS.items())
    yield table(["Key", "Value", "Locked", "Restarts"], rows)
    yield "## Runtime"
    for sentence, own in (
        ("A runtime has exactly one of `image`, `wheel`, `source` and `build`.", kinds),
        ("Beside `wheel` or `source`, it may have:", environment),
    ):
        yield sentence
        yield table(["Key", "Value"], ([f"`{name}`", cell(text)] for name, text in own.items()))


def variables() -> Iterator[str]:
    def section(name: str, role: str) -> str:
        if name in (*ORDERS, *FURTHER_ORDERS):
            return ONE_RUN
        if name in (*SETTINGS, *FURTHER_SETTINGS):
            return HOST_SETTINGS
        return SERVES if role in ("serve", "model") else f"Role `{role}`"

    def meaning(by_role: dict[str, Any]) -> str:
        roles_of: dict[str, list[str]] = defaultdict(list)
        for role, option in by_role.items():
            default = option.get("default", "")
            shown = f" By default `{str(default).lower()}`." if default != "" else ""
            roles_of[cell(option["description"]) + shown].append(f"`{role}`")
        if len(roles_of) == 1:
            return next(iter(roles_of))
        return "<br>".join(f"{', '.join(roles)}: {text}" for text, roles in roles_of.items())

    rows: dict[str, list[list[str]]] = defaultdict(list, {title: [] for title in (SERVES, HOST_SETTINGS, ONE_RUN)})
    for name, by_role in sorted(options().items()):
        first_role, *__ = by_role
        rows[section(name, first_role)].append([f"`{name}`", meaning(by_role)])
    yield "# Variables"
    yield "Give the options for one run with `-e NAME=VALUE`, and separate several names with commas."
    for title, own in rows.items():
        yield f"## {title}"
        yield table(["Variable", "Meaning"], own)


def roles() -> Iterator[str]:
    playbooks = [path.stem for path in sorted(ROOT.glob("playbooks/[a-z]*.yml")) if path.stem != "rollout"]
    yield "# Playbooks, roles and modules"
    yield (
        "Their full names start with `gpufleet.vllm.`, as in `ansible-playbook gpufleet.vllm.doctor -l spark01`. "
        f"The playbooks are {', '.join(f'`{name}`' for name in playbooks)}. Most run the role of their name, and take "
        "[its variables](variables.md)."
    )
    yield "## Roles"
    for name, spec in role_specs().items():
        if not name.startswith("_"):
            yield f"### {name}\n\n{spec['short_description']}."
            yield from paragraphs(spec.get("description", []))
    yield "## Modules"
    yield "`ansible-doc gpufleet.vllm.NAME` has their options, results and examples."
    for name in MODULES:
        page = module_page(name)
        yield f"### Module {name}\n\n{page['short_description']}."
        yield from paragraphs(page["description"])


def findings() -> Iterator[str]:
    def plain(text: str) -> str:
        return re.sub(r"docs/([\w/-]+\.md)", r"[\1](../\1)", text.replace("<", "&lt;"))

    yield "# Diagnoses, findings and alerts"
    yield "## Diagnoses"
    yield (
        "What a failed run and `vllm-fleet diagnose` can say. Two further causes are `still-starting`, for a log with "
        "no failure so far, and `unknown`, which has `failed: false` if all went well."
    )
    rows = ([f"`{key.partition('/')[0]}`", plain(item.summary), plain(item.fix)] for key, item in ADVICE.items())
    yield table(["Cause", "Meaning", "Fix"], rows)
    yield "## The doctor"
    yield "The order is a judgement from published reports, by how much of a slowdown each can explain."
    yield table(
        ["Cause", "Meaning", "Fix"], ([f"`{key}`", item.title, plain(item.fix)] for key, item in CAUSES.items())
    )
    yield "## Alerts"
    yield "The rules of `vllm-fleet monitoring`, with its default `--start-minutes`."
    names = {r"{{ \$labels\.(\w+) }}": lambda found: found[1].upper(), r"{{ \$value.*?}}B": lambda _: "under 1 GiB"}
    alerts = []
    for rule in alert_rules(20)["groups"][0]["rules"]:
        text = rule["annotations"]["summary"]
        for pattern, name in names.items():
            text = re.sub(pattern, name, text)
        alerts.append([f"`{rule['alert']}`", rule["for"], text])
    yield table(["Alert", "After", "Message"], alerts)


def names() -> Iterator[str]:
    cards: dict[tuple[float, int], list[str]] = defaultdict(list)
    for name, (capability, mib) in GPUS.items():
        cards[float(capability), round(mib / 1024)].append(name)
    yield "# GPU names and API routes"
    yield "## GPUs"
    yield """Before a host's first run, `vllm_hardware` tells `check` and `suggest` what it has:

```yaml
vllm_hardware: 2x RTX 3090                    # or: DGX Spark
vllm_hardware: [RTX 5090, RTX 5060 Ti 8GB]    # in the order of their indexes
vllm_hardware: {name: A30, count: 2, memory_mib: 24576, compute_capability: "8.0"}
```

Names from `nvidia-smi` work too. For another size than the one below, add it, as in `DGX Spark 64GB`."""
    rows = ([", ".join(own), str(gib or "the host's"), str(kind)] for (kind, gib), own in sorted(cards.items()))
    yield table(["Names", "GiB", "Compute capability"], rows)
    yield "## Routes"
    yield (
        f"The gateway and on-demand services answer `{routes.MODELS}`, `/health` and `/metrics` themselves, and pass "
        "these on. Routes that control a server, such as `/sleep`, are never passed on. "
        "`/v1/messages` needs vLLM 0.11.1."
    )
    rows = ([method, ", ".join(f"`{path}`" for path in sorted(own))] for method, own in routes.RELAYED.items())
    yield table(["Method", "Paths"], rows)


def pages() -> dict[Path, str]:
    writers = (commands, keys, variables, roles, findings, names)
    return {FOLDER / f"{write.__name__}.md": "\n\n".join([*write(), MARK]) + "\n" for write in writers}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
