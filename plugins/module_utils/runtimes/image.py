"""Images, pulled and run by digest."""

from __future__ import annotations

import platform
import re
import time
from dataclasses import replace
from typing import Any

from .. import records, wording
from ..artifacts import Progress, Staged
from ..errors import FleetError
from ..node import docker, files
from ..node.layout import Node
from . import logins
from .pins import ImagePin
from .reference import IMAGE_ID, Reference

# `docker image prune` takes an image without a tag, and a rebuild takes the tag from a local one.
KEEP_AS = "localhost/vllm-fleet/pinned"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
NOT_IN_REGISTRY = re.compile(r"manifest unknown|not found|no such manifest|name unknown|unexpected media type", re.I)
DENIED = re.compile(r"denied|unauthorized|authoriz|authenticat|basic auth|\b40[13]\b", re.I)
ID_IS_NO_DIGEST = (
    "An image ID (what `docker images` shows) is not a digest, and no registry can be asked for it. On a machine that "
    "has the image, `docker image inspect --format '{{.RepoDigests}}' ID` prints the name to use."
)


def resolve(node: Node, pin: ImagePin) -> ImagePin:
    if pin.digest or pin.id:
        return pin
    name = pin.wanted.image
    local = docker.inspect("images", name)
    if IMAGE_ID.fullmatch(name):
        if not local:
            raise FleetError(f"The image {name} is not on this node. {ID_IS_NO_DIGEST}")
        return replace(pin, id=local["Id"])
    reference = Reference.parse(name)
    if reference.digest:
        return replace(pin, digest=reference.digest)
    if local and not local.get("RepoDigests"):  # built or loaded here; a registry's namesake is another image
        return replace(pin, id=local["Id"])
    try:
        found = docker.call("GET", f"/distribution/{name}/json", login=logins.for_registry(node, reference.registry))
    except docker.DockerError as error:
        # The containerd store gives digests to local builds too. An outage must not turn a digest into an ID.
        if local and (NOT_IN_REGISTRY.search(str(error)) or DENIED.search(str(error))):
            return replace(pin, id=local["Id"])
        raise _explained(error, pin) from None
    _require_platform(name, [entry["architecture"] for entry in found.get("Platforms") or []])
    return replace(pin, digest=found["Descriptor"]["digest"])


def find(node: Node, pin: ImagePin) -> Staged | None:
    image = docker.inspect("images", pin.location) if pin.location else None
    if not image or f"{KEEP_AS}:{_keep_tag(pin)}" not in (image.get("RepoTags") or []):
        return None
    config = image.get("Config") or {}
    env = dict(entry.partition("=")[::2] for entry in config.get("Env") or [])
    pin = replace(pin, entrypoint=config.get("Entrypoint") or [], python_path=env.get("PYTHONPATH", ""))
    return Staged(records.dump(pin), pin.location)


def stage(node: Node, pin: ImagePin, progress: Progress) -> Staged:
    if not docker.inspect("images", pin.location):
        if pin.id:
            raise FleetError(
                f"The lock pins {pin.wanted.image} to {pin.id}, a local image that this node does not have. Bring it "
                "here with `docker save` and `docker load`, or build it here and pass -e vllm_update=SERVICE.runtime."
            )
        _pull(node, pin, progress)
        files.write(node.home / "images" / _keep_tag(pin), pin.location)  # what we pulled, we may prune
    _require_platform(pin.wanted.image, [docker.inspect("images", pin.location)["Architecture"]])
    docker.call("POST", f"/images/{pin.location}/tag", repo=KEEP_AS, tag=_keep_tag(pin))
    staged = find(node, pin)
    assert staged
    return staged


def pulled(node: Node) -> list[str]:
    """The images that came here through the collection."""
    return [files.read(path) for path in sorted(node.home.glob("images/[0-9a-f]*"))]


def remove(node: Node, reference: str) -> None:
    """Only our own names for it. If someone has tagged it since, it stays under that tag."""
    tag = reference.rpartition(":")[2]
    tags = docker.inspect("images", reference).get("RepoTags") or []
    ours = [name for name in tags if name.startswith(KEEP_AS + ":")]
    for name in (*ours, *([reference] if set(tags) <= {*ours, reference} else [])):
        if docker.inspect("images", name):
            docker.call("DELETE", f"/images/{name}")
    (node.home / "images" / tag).unlink()


def _keep_tag(pin: ImagePin) -> str:
    return (pin.digest or pin.id).partition(":")[2]


def _pull(node: Node, pin: ImagePin, progress: Progress) -> None:
    reference = Reference.parse(pin.wanted.image)
    login = logins.for_registry(node, reference.registry)
    layers: dict[str, Any] = {}
    began = reported = time.monotonic()
    try:
        for event in docker.stream("/images/create", login, fromImage=reference.repository, tag=pin.digest):
            if event.get("status") == "Downloading":
                layers[event["id"]] = event["progressDetail"]
            if (now := time.monotonic()) - reported > 1:
                reported = now
                done, total = (sum(layer.get(key, 0) for layer in layers.values()) for key in ("current", "total"))
                downloading = f"downloading {wording.transfer(done, total, done / (now - began))}"
                progress("unpacking" if event.get("status") == "Extracting" else downloading)
    except docker.DockerError as error:
        raise _explained(error, pin) from None


def _require_platform(name: str, offered: list[str]) -> None:
    here = ARCHITECTURES.get(platform.machine(), platform.machine())
    known = sorted(set(offered) - {"", "unknown"})
    if known and here not in known:
        raise FleetError(
            f"{name} is built for {', '.join(known)}, and this node is {here}. Choose an image for {here}."
        )


def _explained(error: docker.DockerError, pin: ImagePin) -> FleetError:
    name, said = pin.wanted.image, str(error)
    reference = Reference.parse(name)
    if "no space left" in said:
        advice = "Docker's disk is full. Free some space; playbooks/prune.yml lists what is unused."
    elif "no matching manifest" in said:
        advice = f"It is not built for this node's {platform.machine()}. Give this host a runtime that is."
    elif NOT_IN_REGISTRY.search(said) and reference.digest:
        advice = f"The registry has no such digest. {ID_IS_NO_DIGEST}"
    elif NOT_IN_REGISTRY.search(said) and pin.digest:
        advice = (
            f"The registry has dropped the pinned digest {pin.digest}, as it does with old nightlies. Push it to a "
            "registry of your own from a node that has it, or move on with -e vllm_update=SERVICE.runtime."
        )
    elif NOT_IN_REGISTRY.search(said):
        advice = "Neither the registry nor this node has it. Check the name and the tag."
    elif DENIED.search(said):
        advice = f"Check the name; if the image is private, put a login for {reference.registry} in vllm_registries."
    else:
        advice = f"Check that Docker on this node can reach {reference.registry}, or name a local image by its ID."
    return FleetError(f"Cannot get the image {name}: {said}\n{advice}")
