"""Reading the nvidia_p2p_* variables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ....module_utils.provision.p2p.spec import TIMEOUT, P2pSpec
from ....module_utils.schema.validator import TRUTHS, Finding, KeyPath, TextPattern, as_text
from ..settings import Variables
from ..source import REPO
from ..uploads import Uploads, inventory_folder

VARIABLES = (
    *("nvidia_p2p_repo", "nvidia_p2p_commit", "nvidia_p2p_patches", "nvidia_p2p_options"),
    *("nvidia_p2p_state", "nvidia_p2p_prove", "nvidia_p2p_timeout"),
)
INPUTS = (*VARIABLES, "inventory_dir")  # where relative patches start
COMMIT = TextPattern(
    r"[0-9a-fA-F]{40}", "all 40 digits of a commit, not a branch or a tag: this code runs in the kernel"
)
OPTION = TextPattern(r"NVreg_\w+", "an option of the nvidia module, such as NVreg_RegistryDwords")
VALUE = TextPattern(r"[\w.,:;=/+@-]+", "a value without spaces or quotes")


def read(host: str, variables: Mapping[str, Any]) -> tuple[P2pSpec, list[Finding]]:
    """`variables` are those of INPUTS."""
    given = Variables(host, variables)
    repo, commit = given.text("nvidia_p2p_repo", REPO), given.text("nvidia_p2p_commit", COMMIT).lower()
    if re.match(r"https?://[^/]*@", repo):
        given["nvidia_p2p_repo"][1].error("holds a login, which git's command would show. Use the node's .netrc.")
    written, at = given["nvidia_p2p_state"]
    state = at.choice(written, ("present", "absent"))
    if written is None and any(given[name][0] not in (None, [], {}) for name in VARIABLES[:4]):
        state = "present"
    for name in VARIABLES[:2]:
        if state == "present" and given[name][0] is None:
            given[name][1].error("is needed to install patched modules. There is no default: see docs/machines/p2p.md.")

    files, (names, at) = Uploads(inventory_folder(variables) or "."), given["nvidia_p2p_patches"]
    patches = files.attach_each(names, at) if state == "present" else []
    prove, at = given["nvidia_p2p_prove"]
    word = str(state == "present" if prove is None else prove).lower()
    if word not in (*TRUTHS, "again"):
        at.error("should be true, false or again.")
    spec = P2pSpec(
        state=state or "",
        repo=repo,
        commit=commit,
        patches=patches,
        options=_options(*given["nvidia_p2p_options"]),
        prove=TRUTHS.get(word, word == "again"),
        prove_again=word == "again",
        timeout=given.integer("nvidia_p2p_timeout", 1, 3600) or TIMEOUT,
        paths=files.paths,
    )
    return spec, given.root.findings


def _options(value: Any, at: KeyPath) -> dict[str, str]:
    options = at.mapping(value)
    return {
        (at / name).text(name, OPTION): (at / name).text(as_text(int(item) if isinstance(item, bool) else item), VALUE)
        for name, item in sorted(options.items())
        if item is not None
    }
