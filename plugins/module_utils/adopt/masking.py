"""Knowing a secret in a launch, and keeping it on its node: what a module returns shows in -vvv."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection

from ..description import flags
from ..description.environment import has_credentials, is_secret

MASK = "https://user:masked-secret@masked"  # whoever reads it takes it for a secret, under any name
SECRET_FLAGS = ("api-key", "hf-token")
SHORTEST_SECRET = 8  # a shorter one, such as `vllm`, may turn up elsewhere by chance
TOKEN_START = r"(?:(?:sk|nvapi|gh[pousr]|github_pat|glpat)[-_]|AKIA|eyJ)"  # AWS's, and a JSON Web Token's
TOKEN = re.compile(
    rf"\b(?:hf_[A-Za-z0-9]{{20,}}|AKIA[0-9A-Z]{{16}}|{TOKEN_START}[\w-]{{20,}}(?:\.[\w-]+){{0,2}}"
    r"|(?i:(?:authorization|api-key)=[^,]{8,}|Bearer[ ][\w.~+/=-]{8,}))"  # in a list of headers
)
# Not eos_token and its kin.
NAMED = (
    r"(?:password|secret|(?:api|access|secret)[-_]?keys?|(?:hf|auth|access|api|admin)[-_]token"
    r"|(?<![^\"'{.])-{0,2}token|(?<=  )token)"
)
SECRET_FLAG, SECRET_FIELD = re.compile(f"{NAMED}$", re.I), re.compile(f"""{NAMED}["']? ?:""", re.I)
NEXT_ENTRY = re.compile(r"\n(?=[^\s\]}-])")


def holds_secret(text: str, secrets: Collection[str] = ()) -> bool:
    return TOKEN.search(text) is not None or any(len(item) >= SHORTEST_SECRET and item in text for item in secrets)


def of_env(env: dict[str, str], words: list[str]) -> dict[str, str]:
    """A script may hand a flag its secret from a variable of any name."""
    hidden = {word for word, masked in zip(words, of_words(words), strict=True) if word != masked}
    secrets = {word.partition("=")[2] if word.startswith("--") else word for word in hidden}
    secrets |= {value for name, value in env.items() if is_secret(name, value)}
    return {
        name: MASK if value and (is_secret(name, value) or holds_secret(value, secrets)) else value
        for name, value in env.items()
    }


def of_words(words: list[str]) -> list[str]:
    masked, flag = [], ""
    for word in words:
        lead, value = "", word
        if word.startswith("--") or (word[:1] == "-" and re.split("[.=]|(?<=^O)", word[1:])[0] in flags.ALIASES):
            flag, equals, value = word.partition("=")
            lead = flag + equals
        masked.append(lead + MASK if value and _is_secret(flag, value) else word)
        if value and flags.canonical(flag)[0] != "api-key":  # which alone takes several
            flag = ""
    return masked


def of_config(text: str) -> str:
    """Entry by entry, and without the comments, where old keys linger."""
    entries = []
    for entry in NEXT_ENTRY.split(re.sub(r"(?m)^#.*\n?", "", textwrap.dedent(text))):
        key = re.match(r"""["']?([\w.-]+)["']? *:""", entry)
        if _is_secret(f"--{key[1]}" if key else "", entry):
            count = len(re.findall(r"(?m)^ *- ", entry)) or (entry.count(",") + 1 if "[" in entry else 1)
            entry = f"{key[1]}: [{', '.join([repr(MASK)] * count)}]" if key else ""
        entries.append(entry)
    return "\n".join(entries)


def _is_secret(flag: str, value: str) -> bool:
    is_named = flag and (flags.canonical(flag)[0] in SECRET_FLAGS or SECRET_FLAG.search(flag))
    return bool(is_named or SECRET_FIELD.search(value) or has_credentials(value) or holds_secret(value))
