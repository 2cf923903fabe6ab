"""Whether there is something newer than a pin. The node asks, since it has the mirrors and the logins."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal

from ..artifacts import builds, kinds
from ..artifacts.images.pin import ImageName, ImagePin
from ..artifacts.models.pin import COMMIT, ModelPin
from ..artifacts.pin import Pin
from ..artifacts.venvs import tree
from ..artifacts.venvs.pins import EnvironmentPin
from ..common import serialize
from ..common.errors import FleetError, explain, redact
from ..serving import staging
from ..system.layout import Node

KEPT_NIGHTLIES = 14  # Source: vLLM 0.36.0 .buildkite/scripts/cleanup-nightly-builds.sh.
KEEP_IT = "A wiped or new node can then get it only from a peer."


@dataclass(frozen=True)
class Update:
    # fixed: it names a file, a commit or a digest, which has no successor. not known: asking has failed.
    status: Literal["current", "newer", "fixed", "not known"]
    now: str = ""
    newest: str = ""
    pin: serialize.Data | None = None  # of the newest. Its `wanted` differs where the inventory names a version.
    why: str = ""
    warning: str = ""


def look(node: Node, pin: serialize.Data) -> Update:
    known = kinds.load(pin)
    try:
        found = _of_model(node, known) if isinstance(known, ModelPin) else _of_runtime(node, pin)
    except (FleetError, OSError) as error:
        found = Update("not known", why=redact(explain(error), node.secrets))
    return replace(found, now=found.now or label(pin), warning=found.warning or _expiry(pin))


def label(pin: serialize.Data) -> str:
    known, origin = kinds.load(pin), builds.origin_of(pin)
    if origin and origin.kind == "release" and (version := known.versions.get("vllm")):
        return version
    exact = ", ".join(item.removeprefix("sha256:")[:12] for item in _content(known))
    return f"{origin.name} ({exact})" if origin and origin.name and exact else exact or known.label


def _of_model(node: Node, pin: ModelPin) -> Update:
    if pin.wanted.is_local:
        return Update("fixed", why="It is a folder on the node.")
    is_exact = COMMIT.fullmatch(pin.wanted.revision) or (
        pin.wanted.revision and pin.commit.startswith(pin.wanted.revision)
    )
    fresh = staging.resolve(
        node, {"wanted": serialize.dump(replace(pin.wanted, revision="") if is_exact else pin.wanted)}
    )
    if fresh["files"] == pin.files:  # a commit that edits only the README changes nothing
        return Update("current")
    wanted = replace(pin.wanted, revision=fresh["commit"]) if is_exact else pin.wanted
    return Update("newer", newest=label(fresh), pin={**fresh, "wanted": serialize.dump(wanted)})


def _of_runtime(node: Node, pin: serialize.Data) -> Update:
    known, origin = kinds.load(pin), builds.origin_of(pin)
    if not origin or _is_fixed(known, origin):
        return Update("fixed", why="It names one exact file, commit or image, so it has no newer version.")
    name, names = origin.name, builds.series(node, pin, origin.name)
    if builds.is_hashed(name):
        later = names[names.index(name) + 1 :] if name in names else names
    else:
        later = [item for item in names if builds.order(item) > builds.order(name)]
    is_dropped = origin.kind == "image" and "nightly" in name and names and name not in names
    warning = "Its registry has dropped this nightly. A wiped or new node can get it only from a peer." * bool(
        is_dropped
    )
    if later:
        return Update("newer", name, later[-1], builds.at(pin, later[-1]), warning=warning)
    if names and origin.kind == "release":
        return Update("current")
    if origin.kind == "release" and (narrow := builds.places_of(pin, version := known.versions.get("vllm", ""))):
        raise FleetError(f"Its {min(narrow)} has only {version}. Name that version too, as in vllm=={version}.")
    fresh = _afresh(node, known)
    if _content(kinds.load(fresh)) == _content(known):
        return Update("current")
    return Update("newer", newest=label(fresh), pin=fresh)


def _is_fixed(pin: Pin, origin: builds.Origin) -> bool:
    if isinstance(pin, ImagePin) and origin.kind == "image":
        is_local = not any(item.startswith("sha256:") for item in _content(pin))
        return is_local or (bool(ImageName.parse(origin.text).digest) and not re.search("[0-9]", origin.name))
    if origin.kind == "git":
        return bool(tree.COMMIT.fullmatch(origin.name))
    is_of_commit = any(re.search("/[0-9a-f]{40}", url) for url in pin.wanted.indexes)
    return is_of_commit or not builds.REQUIREMENT.match(origin.text) or bool(re.search(r"[@/]|\.whl$", origin.text))


def _afresh(node: Node, pin: Pin) -> serialize.Data:
    if isinstance(pin, EnvironmentPin) and (source := pin.wanted.source):
        if not source.repo:
            raise FleetError(
                f"Cannot tell whether {source.archive} has changed without downloading it. Use a URL that has a "
                "version in it."
            )
        return dict(serialize.dump(EnvironmentPin(pin.wanted, commit=tree.remote_commit(node, source))))
    fresh = staging.resolve(node, {"wanted": serialize.dump(pin.wanted)})
    if not _content(known := kinds.load(fresh)) or (isinstance(known, ImagePin) and known.id):  # the node's own copy
        raise FleetError(f"Its registry does not have {pin.title}, or refuses the login.")
    return fresh


def _content(pin: Pin) -> list[str]:
    """What makes it another build. Newer dependencies alone do not."""
    if isinstance(pin, ImagePin):
        return [item for item in [pin.digest or pin.commit or next(iter(pin.bases.values()), "")] if item]
    if isinstance(pin, EnvironmentPin):
        return [item for item in [pin.origin or pin.versions.get("vllm", "")] if item]
    return []


def _expiry(pin: serialize.Data) -> str:
    known, origin = kinds.load(pin), builds.origin_of(pin)
    if origin and origin.kind == "image" and "nightly" in origin.name and not _is_fixed(known, origin):
        if re.match(r"(docker\.io/)?vllm/", origin.text):
            return f"Its registry keeps only the last {KEPT_NIGHTLIES} nightlies, for about two weeks. {KEEP_IT}"
        return f"Its registry may drop this nightly. {KEEP_IT}"
    if ".dev" in known.versions.get("vllm", "") and any("/nightly" in url for url in known.wanted.indexes):
        return f"The index of nightlies lists only the newest, so it drops this one at the next commit. {KEEP_IT}"
    return ""
