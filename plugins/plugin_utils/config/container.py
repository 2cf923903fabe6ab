"""Reading a service's container options."""

from __future__ import annotations

import dataclasses
import re
from itertools import pairwise
from typing import Any

from ...module_utils.schema import args
from ...module_utils.schema.credentials import holds_secret, is_secret
from ...module_utils.schema.marks import as_number
from ...module_utils.schema.spec import ContainerSpec
from ...module_utils.schema.validator import WORD, KeyPath, TextPattern, as_text

KEYS = [field.name for field in dataclasses.fields(ContainerSpec)]
HINTS = {
    **dict.fromkeys(("gpus", "env"), "belongs beside container, not under it."),
    "environment": "is called env, and belongs beside container.",
    "image": "belongs in the service's runtime.",
}
SIZE = TextPattern(r"[0-9]+(\.[0-9]+)?([kKmMgGtT]i?)?[bB]?", "a size such as 64g")
FORMS = {
    "network": WORD,
    "ipc": TextPattern(
        r"host|private|shareable|none|container:\S+", "host, private, shareable, none or container:NAME"
    ),
    "user": WORD,
    "shm_size": SIZE,
    "memory": SIZE,
    "memory_swap": TextPattern(f"-1|{SIZE.pattern}", f"{SIZE.described}, or -1 for no limit"),
}
VOLUME = TextPattern(
    r"(~|(/|~/)[^:\r\n]*|\w[\w.-]*):/[^:\r\n]*(:[\w,]+)?",
    "SOURCE:/TARGET or SOURCE:/TARGET:ro, where SOURCE starts with / or ~/ or is a Docker volume's name",
)
PORT = TextPattern(
    r"(([0-9.]+:|\[[0-9a-fA-F:]+\]:)?([0-9]+(-[0-9]+)?)?:)?[0-9]+(-[0-9]+)?(/(tcp|udp|sctp))?",
    "[ADDRESS:]NODE_PORT:CONTAINER_PORT",
)
ULIMIT = TextPattern(r"-?[0-9]+(:-?[0-9]+)?", "a number, or SOFT:HARD")


def read_container(value: Any, at: KeyPath) -> dict[str, Any]:
    """Only the keys that are given, since layers are merged."""
    return {
        key: None if item is None else _option(key, item, at / key)
        for key, item in at.fields(value, KEYS, HINTS).items()
    }


def to_container(options: dict[str, Any], at: KeyPath) -> ContainerSpec:
    implied: dict[str, Any] = {}
    if options.get("ports"):
        implied["network"] = "bridge"
        if options.get("network") == "host":
            (at / "ports").error("cannot be published on the host network. Remove ports or network.")
    if options.get("shm_size"):
        implied["ipc"] = "private"  # the host's /dev/shm has the host's size
    return ContainerSpec(**{**implied, **options})


def _option(key: str, value: Any, at: KeyPath) -> Any:
    if key in FORMS:
        return at.text(as_text(value if FORMS[key] is WORD else as_number(value)), FORMS[key])
    if key == "pids_limit":
        return at.integer(value, -1, 2**22)
    if key == "volumes":
        return at.texts(value, VOLUME)
    if key == "ports":
        return at.texts(value, PORT)
    if key == "ulimits":
        return {name: _ulimit(name, limit, at / name) for name, limit in at.mapping(value).items()}
    given = args.split_words(value, at) if isinstance(value, str) else [as_text(item) for __, item in at.each(value)]
    found = at.texts(given)
    joined = [f"{flag}={value}" for flag, value in pairwise(found) if flag.startswith("-") and "=" not in flag]
    if any(_holds_secret(word) for word in (*found, *joined)):
        at.error("holds a secret, which every user of the node could see. Pass it through secret_env.")
    return found


def _holds_secret(word: str) -> bool:
    variable = re.fullmatch(r"(?:--env=|-e=?)(\w+)=(.+)", word, re.DOTALL)
    return is_secret(variable[1], variable[2]) if variable else holds_secret(word)


def _ulimit(name: str, limit: Any, at: KeyPath) -> str | None:
    if not name.isalpha():
        at.error("is not the name of a limit, such as memlock or nofile.")
    return None if limit is None else at.text(as_text(as_number(limit)), ULIMIT)
