"""Images, pulled and run by digest."""

from __future__ import annotations

import base64
import contextlib
import json
import platform
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...common import commands, files, humanize, serialize
from ...common.errors import FleetError, required
from ...common.humanize import Progress
from ...system import docker, headroom
from ...system.layout import Node
from ..cuda import driver
from ..pin import Staged
from .pin import DOCKER_HUB, IMAGE_ID, LOCAL_IMAGES, ImageName, ImagePin

CONTAINERD = Path("/var/lib/containerd")  # that store keeps the layers outside of Docker's own folder
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
NOT_IN_REGISTRY = re.compile(r"manifest unknown|not found|no such manifest|name unknown|unexpected media type", re.I)
DENIED = re.compile(r"denied|unauthorized|authoriz|authenticat|basic auth|\b40[13]\b", re.I)
ID_IS_NO_DIGEST = (
    "An image ID (what `docker images` shows) is not a digest, and no registry can be asked for it. On a machine that "
    "has the image, `docker image inspect --format '{{.RepoDigests}}' ID` prints the name to use."
)


def can_resolve(node: Node, pin: ImagePin) -> bool:
    return bool(docker.version())


def resolve(node: Node, pin: ImagePin) -> ImagePin:
    if pin.digest or pin.id:
        return pin
    name = pin.wanted.image
    local = docker.inspect("images", name)
    if IMAGE_ID.fullmatch(name):
        if not local:
            raise FleetError(f"The image {name} is not on this node. {ID_IS_NO_DIGEST}")
        return replace(pin, id=local["Id"])
    reference = ImageName.parse(name)
    if reference.digest:
        return replace(pin, digest=reference.digest)
    login = login_for(node, reference.registry)
    if local and _is_own_build(local, reference.repository, login):
        return replace(pin, id=local["Id"])
    try:
        found = docker.call("GET", f"/distribution/{name}/json", login=login)
    except docker.DockerError as error:
        if local and _is_refusal(error):
            return replace(pin, id=local["Id"])
        raise _explained(error, pin) from None
    _require_platform(name, [entry["architecture"] for entry in found.get("Platforms") or []])
    return replace(pin, digest=found["Descriptor"]["digest"])


def find(node: Node, pin: ImagePin) -> Staged | None:
    name = local_name(node, pin.location)
    image = docker.inspect("images", name) if name else None
    if not image or not any(tag.endswith(":" + _keep_tag(pin.location)) for tag in image.get("RepoTags") or []):
        return None
    config = image.get("Config") or {}
    env = dict(entry.partition("=")[::2] for entry in config.get("Env") or [])
    pin = replace(pin, entrypoint=config.get("Entrypoint") or [], python_path=env.get("PYTHONPATH", ""))
    pinned_as = "" if name == pin.location else pin.location
    return Staged(serialize.dump(replace(pin, cuda=driver.of_image(env))), name, pinned_as=pinned_as)


def stage(node: Node, pin: ImagePin, progress: Progress) -> Staged:
    if not is_here(node, pin):
        if pin.id:
            raise not_here(pin)
        with sparing_disks(f"The pull of {pin.wanted.image}"):
            _pull(node, pin, progress)
        own(node, pin.location)
    name = local_name(node, pin.location)
    _require_platform(pin.title, [docker.inspect("images", name)["Architecture"]])
    _keep(name, pin)
    return required(find(node, pin))


def sparing_disks(what: str) -> contextlib.AbstractContextManager[None]:
    """Those that Docker writes to."""
    folders = [docker.root_folder()]
    folders += [CONTAINERD] if docker.has_containerd_store() and CONTAINERD.exists() else []
    return headroom.sparing_disks(what, folders, "Free some space with gpufleet.vllm.prune and `docker builder prune`.")


def is_here(node: Node, pin: ImagePin) -> bool:
    return bool(pin.location and docker.inspect("images", local_name(node, pin.location)))


def drift(node: Node, pin: ImagePin, rehash: bool) -> list[str]:
    return [] if is_here(node, pin) else [f"the image {pin.location} is missing"]


def not_here(pin: ImagePin) -> FleetError:
    return FleetError(
        f"The lock pins {pin.wanted.image} to {pin.id}, a local image that this node does not have. Bring it "
        "here with `docker save` and `docker load`, or build it here and pass -e vllm_update=SERVICE.runtime."
    )


def local_name(node: Node, reference: str) -> str:
    """What Docker here calls a pinned image. Its classic store knows a digest only from a pull, so a copy has an ID."""
    copy = files.read(_copy_note(node, reference))
    return copy if copy and docker.inspect("images", copy) else reference


def note_copy(node: Node, pin: ImagePin, identity: str) -> None:
    """The loaded image with this ID is the pinned one."""
    _keep(identity, pin)  # which gives the containerd store the digest back
    if not docker.inspect("images", pin.location):
        files.write(_copy_note(node, pin.location), identity)


def kept_name(pin: ImagePin) -> str:
    """`docker image prune` takes an image without a tag, and REPOSITORY@DIGEST needs one in that very repository."""
    return f"{ImageName.parse(pin.location).repository if pin.digest else LOCAL_IMAGES}:{_keep_tag(pin.location)}"


def own(node: Node, reference: str) -> None:
    """What we pulled or built, we may prune."""
    files.write(node.home / "images" / _keep_tag(reference), reference)


def pulled(node: Node) -> list[str]:
    """The images that came here through the collection."""
    return [files.read(path) for path in sorted(node.home.glob("images/vllm-fleet-*"))]


def remove(node: Node, reference: str) -> None:
    """Only our own names for it. If someone has tagged it since, it stays under that tag."""
    tag, here = _keep_tag(reference), local_name(node, reference)
    tags = docker.inspect("images", here).get("RepoTags") or []
    ours = [name for name in tags if name.endswith(":" + tag)]
    for name in (*ours, *([here] if set(tags) <= {*ours, here} else [])):
        if docker.inspect("images", name):
            docker.call("DELETE", f"/images/{name}")
    _copy_note(node, reference).unlink(missing_ok=True)
    (node.home / "images" / tag).unlink()


def _keep(name: str, pin: ImagePin) -> None:
    kept = ImageName.parse(kept_name(pin))
    docker.call("POST", f"/images/{name}/tag", repo=kept.repository, tag=kept.tag)


def _copy_note(node: Node, reference: str) -> Path:
    return node.home / "images" / f"copy-{_keep_tag(reference)}"


def _keep_tag(reference: str) -> str:
    return "vllm-fleet-" + reference.rpartition(":")[2][:24]


def _is_own_build(local: Any, repository: str, login: dict[str, str] | None) -> bool:
    """The containerd store gives a digest to a local build too, which its namesake's registry has never seen."""
    if "Descriptor" not in local:
        return not local.get("RepoDigests")
    try:
        docker.call("GET", f"/distribution/{repository}@{local['Id']}/json", login=login)
    except docker.DockerError as error:
        return _is_refusal(error)
    return False


def _is_refusal(error: docker.DockerError) -> bool:
    """Not an outage, which must not turn a digest into an ID."""
    return bool(NOT_IN_REGISTRY.search(str(error)) or DENIED.search(str(error)))


def _pull(node: Node, pin: ImagePin, progress: Progress) -> None:
    reference = ImageName.parse(pin.wanted.image)
    login = login_for(node, reference.registry)
    layers: dict[str, Any] = {}
    began = reported = time.monotonic()
    try:
        for event in docker.stream("/images/create", login, fromImage=reference.repository, tag=pin.digest):
            if event.get("status") == "Downloading":
                layers[event["id"]] = event.get("progressDetail") or {}
            if (now := time.monotonic()) - reported > 1:
                reported = now
                done, total = (sum(layer.get(key, 0) for layer in layers.values()) for key in ("current", "total"))
                downloading = f"downloading {humanize.transfer(done, total, done / (now - began))}"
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
    from ...client.logs.diagnosis import UNKNOWN, diagnose  # every run imports this file, and few need those tables

    name, message = pin.wanted.image, str(error)
    reference = ImageName.parse(name)
    found = diagnose(message, died=True)
    if found.cause == "disk-full" or "no matching manifest" in message:
        advice = found.fix
    elif NOT_IN_REGISTRY.search(message) and reference.digest:  # the pin tells more than the error does
        advice = f"The registry has no such digest. {ID_IS_NO_DIGEST}"
    elif NOT_IN_REGISTRY.search(message) and pin.digest:
        advice = (
            f"The registry has dropped the pinned digest {pin.digest}, as it does with old nightlies. Make a node "
            "that has it this one's peer (vllm_peers), or update the pin with -e vllm_update=SERVICE.runtime."
        )
    elif NOT_IN_REGISTRY.search(message):
        advice = "Neither the registry nor this node has it. Check the name and the tag."
    elif DENIED.search(message):
        advice = f"Check the name; if the image is private, put a login for {reference.registry} in vllm_registries."
    else:
        advice = f"Check that Docker on this node can reach {reference.registry}, or name a local image by its ID."
    named = "" if found.cause == UNKNOWN else f"{found.headline} "
    return FleetError(f"Cannot get the image {name}: {message}\n{named}{advice}")


# The login for a registry: the inventory's, or one that `docker login` has left on the node.

DOCKER_HUB_KEY = "https://index.docker.io/v1/"  # how `docker login` files it


def login_for(node: Node, registry: str) -> dict[str, str] | None:
    if login := node.settings.registries.get(registry):
        return {"username": login.username, "password": login.password, "serveraddress": registry}
    key = DOCKER_HUB_KEY if registry == DOCKER_HUB else registry
    for home in (Path.home(), node.login_home):
        config = files.read_json(home / ".docker" / "config.json") or {}
        with contextlib.suppress(KeyError, ValueError, commands.CommandError):
            if helper := config.get("credHelpers", {}).get(key) or config.get("credsStore"):
                stored = json.loads(
                    commands.run([f"docker-credential-{Path(helper).name}", "get"], stdin=key, timeout=20)
                )
                username, password = stored["Username"], stored["Secret"]
            else:
                username, password = base64.b64decode(config["auths"][key]["auth"]).decode().split(":", 1)
            return {"username": username, "password": password, "serveraddress": registry}
    return None
