"""The relative volumes of a recipe in a checkout that the service is better off without."""

from __future__ import annotations

import posixpath
import re
from typing import Any

from .. import catalogues
from ..checkout import Checkout
from ..paste_context import MISSING, PastedContainer

COMPILE_CACHE = re.compile(r"/root/\.(cache/(vllm|flashinfer)|triton|nv)(/.*)?")
DRAFT = "speculative-config"


def compile_caches(container: PastedContainer, notes: list[str]) -> set[str]:
    """Their targets. Docker would make each in the checkout's place on the node, as root."""
    found = set(filter(COMPILE_CACHE.fullmatch, container.relative))
    notes += ["Changed: the compile caches are the service's own, not folders of the checkout."] * bool(found)
    return found


def from_the_hub(
    model: str, args: dict[str, Any], container: PastedContainer, checkout: Checkout, notes: list[str]
) -> tuple[str, set[str]]:
    """The model, and the targets that are left unused, once weights that the checkout lacks are named on the hub."""
    emptied = set()

    def replaced(path: str, holder: dict[str, Any]) -> str:
        target, folder = posixpath.split(path.rstrip("/"))
        if target not in container.relative or checkout.find(f"{container.relative[target]}/{folder}"):
            return path
        repository, revision = catalogues.club_weights(checkout).get(folder, (path, ""))
        if repository != path:
            notes.append(f"Changed: {folder} is {repository} on the hub, as in the catalogue's setup script.")
            holder |= {"revision": revision} if revision else {}
            emptied.add(target)
        else:
            notes.append(f"Not given: the weights in {folder[:200]}. Put them on the node, or name a hub repository.")
        return repository

    if isinstance(draft := args.get(DRAFT), dict) and isinstance(draft.get("model"), str):
        draft["model"] = replaced(draft["model"], draft)
    model = replaced(model, args)
    return model, {target for target in emptied if f"{target}/" not in f"{model} {args}"}


def left_behind(container: PastedContainer, replaced: set[str], checkout: Checkout) -> list[str]:
    """Notes. A repository that was only fetched for the import is not on the node."""
    targets = [target for target in container.mounts if target not in replaced and checkout.is_fetched]
    advice = "Clone the repository into the node's home, and import the file from a clone."
    return [f"{MISSING}the repository's files in the volume at {target[:200]}. {advice}" for target in targets]
