"""Copying an image. The provider's Docker has checked it against the digest, and the receiver's checks each layer."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from ..artifacts.images import build, image
from ..artifacts.images.pin import ImagePin
from ..artifacts.pin import Staged
from ..common import files, serialize
from ..system import docker
from ..system.layout import Node
from .channel import PeerError
from .exports import Export, saved_image
from .peer_client import PeerClient, alone

SETTINGS = ("Env", "Entrypoint", "Cmd", "User", "WorkingDir", "Labels")
UNPACKED = 3  # times the size of compressed layers, which is all that the containerd store tells


def export(node: Node, pin: ImagePin) -> Export | None:
    if not image.is_here(node, pin):
        return None
    found = docker.inspect("images", image.local_name(node, pin.location))
    about = {"id": found["Id"], "size": found["Size"], "content": content(found)}
    about["is_packed"] = docker.has_containerd_store()
    return Export(archives={"image": partial(saved_image, node, found["Id"], found["Size"])}, about=about)


def is_absent(node: Node, pin: ImagePin) -> bool:
    return bool(pin.id) and not image.is_here(node, pin)


def stage(node: Node, pin: ImagePin, peer: PeerClient) -> Staged:
    take(node, pin, peer)
    return image.stage(node, pin, peer.progress)


def stage_build(node: Node, pin: ImagePin, peer: PeerClient) -> Staged:
    return build.adopt(node, pin, peer.progress, partial(take, node, pin, peer))


def take(node: Node, pin: ImagePin, peer: PeerClient) -> None:
    with alone(node, peer.about["content"]):
        if not image.is_here(node, pin):
            _take(node, pin, peer)


def _take(node: Node, pin: ImagePin, peer: PeerClient) -> None:
    size, store = peer.about["size"], docker.root_folder()
    loading = size + size * (UNPACKED if peer.about["is_packed"] else 1)  # Docker unpacks the archive, then its layers
    files.require_space(store, loading, "loading the image", "run gpufleet.vllm.prune")
    had = {found["Id"] for found in docker.call("GET", "/images/json", all=1)}
    with peer.archive(node, "image", size, loading if _disk(store) == _disk(node.home) else 0) as archive:
        peer.progress("unpacking")
        try:
            identity, fault = docker.load(archive)
            loaded = docker.inspect("images", identity) if identity else None
        except docker.DockerError as error:
            raise PeerError(str(error)) from None
    # The classic store names an image by its configuration, and the containerd store by its manifest.
    if fault or not loaded or content(loaded) != peer.about["content"]:
        if loaded and loaded["Id"] not in had:
            docker.call("DELETE", f"/images/{loaded['Id']}")
        raise PeerError(fault or "it sent a different image than the pinned one")
    if loaded["Id"] not in had:
        image.own(node, pin.location)
    image.note_copy(node, pin, loaded["Id"])


def _disk(path: Path) -> int:
    return next(folder for folder in (path, *path.parents) if folder.exists()).stat().st_dev


def content(found: Any) -> str:
    """What every version and store of Docker tells alike of one image."""
    settings = [(found.get("Config") or {}).get(name) or None for name in SETTINGS]
    return serialize.digest([found["RootFS"]["Layers"], found["Architecture"], settings])
