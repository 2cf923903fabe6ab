"""vllm-fleet clients: the settings with which programs use a service or the gateway."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace

from ...module_utils.common.errors import FleetError
from ...module_utils.schema.parts import GATEWAY
from ...module_utils.schema.validator import choices_hint, shown
from ..inventory.endpoints import Endpoint
from ..summary.clients import settings
from ..summary.clients.access import Access
from . import options

HELP = "Print the settings for curl, OpenAI clients, Claude Code, opencode and Open WebUI."
DETAILS = """
  eval "$(vllm-fleet clients --only openai)"

No key is printed. The settings read an automatic key from its file, and a key of your own from the variable
VLLM_FLEET_KEY.

`openai` sets OPENAI_BASE_URL and OPENAI_API_KEY. `anthropic` sets ANTHROPIC_BASE_URL, ANTHROPIC_AUTH_TOKEN and the
model. `open-webui` sets OPENAI_API_BASE_URL and OPENAI_API_KEY, and `RAG_*` or `AUDIO_STT_*` for an embedding or speech
model. An ssh tunnel's local port is the server's plus 10000, and with --only its line goes to standard error.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_inventory_options(parser)
    parser.add_argument(
        "host_or_service", nargs="?", metavar="HOST|SERVICE", help="by default the gateway, or the only service"
    )
    parser.add_argument("--only", choices=list(settings.FORMS), help="print one client's settings, for eval or a file")
    parser.add_argument("--model", metavar="NAME", help="the model to use, if the server has several")


def run(arguments: argparse.Namespace) -> int:
    inventory = options.open_inventory(arguments)
    found = [endpoint for __, __, own in options.all_nodes(inventory) for endpoint in own]
    access = Access.of(_choose(found, arguments.host_or_service), inventory.variables)
    if arguments.model:
        access = _with_only(arguments.model, access)
    if not arguments.only:
        print(settings.everything(access))
        return 0
    if not (text := settings.FORMS[arguments.only].text(access)):
        raise FleetError(f"{access.endpoint.label} has no model that {arguments.only} can use. Name a chat model.")
    print(text)
    if access.tunnel:
        print(f"These settings need a tunnel: {access.tunnel}", file=sys.stderr)
    return 0


def _choose(endpoints: list[Endpoint], name: str | None) -> Endpoint:
    """Among several, a gateway stands for the others."""
    if not endpoints:
        raise FleetError("The inventory has no started service and no gateway. Add one to vllm_services.")
    named = [item for item in endpoints if not name or name in (item.host, item.service.name, item.label)]
    if name and not named:
        known = dict.fromkeys(word for item in endpoints for word in (item.service.name, item.host))
        raise FleetError(f"{shown(name)} is neither a started service nor a host with one.{choices_hint(name, known)}")
    first, *others = [item for item in named if item.service.part is GATEWAY] or named
    if others:
        raise FleetError(f"Name one of these: {', '.join(item.label for item in (first, *others))}.")
    return first


def _with_only(name: str, access: Access) -> Access:
    known = {model.name: model for model in access.models}
    if name not in known:
        raise FleetError(f"{access.endpoint.label} has no model {shown(name)}.{choices_hint(name, known)}")
    return replace(access, models=[known[name]])
