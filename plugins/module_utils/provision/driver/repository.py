"""One of NVIDIA's flat apt repositories, or a mirror of it."""

from __future__ import annotations

import base64
import gzip
import re
import tempfile
import urllib.parse
import zlib
from dataclasses import dataclass
from pathlib import Path

from ...common import commands, files
from ...common.errors import URL_CREDENTIALS, FleetError
from ...system import apt
from ...system.layout import Node
from . import packages
from .packages import Index, System
from .spec import ARMOUR, DRIVER, TOOLKIT, Packages

APT = Path("/etc/apt")
CUDA = "https://developer.download.nvidia.com/compute/cuda/repos"
CONTAINERS = "https://nvidia.github.io/libnvidia-container"
# Where NVIDIA's instructions put them. apt stops working if two entries for one repository name different keyrings.
KEYRINGS = {
    CUDA: "/usr/share/keyrings/cuda-archive-keyring.gpg",
    CONTAINERS: "/usr/share/keyrings/nvidia-container-toolkit-keyring.gpg",
}
DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Repository:
    role: str
    url: str  # this and the key's URL may hold a login
    key: str

    @classmethod
    def of_driver(cls, spec: Packages, system: System) -> Repository:
        url, folder = spec.repository or CUDA, packages.ARCHITECTURES[system.architecture]
        url = url if url.endswith(f"/{folder}") else f"{url}/{system.distribution}/{folder}"
        return cls(DRIVER, url, spec.key or f"{url}/{packages.KEYS[system.distribution]}.pub")

    @classmethod
    def of_toolkit(cls, spec: Packages, system: System) -> Repository:
        site, folder = spec.repository or CONTAINERS, DEBIAN_ARCHITECTURES.get(system.architecture, system.architecture)
        return cls(TOOLKIT, f"{site}/stable/deb/{folder}", spec.key or f"{site}/gpgkey")

    @property
    def address(self) -> str:
        return URL_CREDENTIALS.sub("", self.url)

    def index(self, node: Node) -> Index:
        """Only to plan with, so that nothing has changed when a plan is refused. apt checks the signature later."""
        try:
            text = gzip.decompress(self._fetch(node, f"{self.url}/Packages.gz"))
        except (FleetError, OSError, EOFError, zlib.error):
            text = self._fetch(node, f"{self.url}/Packages")
        index: Index = {}
        for entry in text.decode(errors="replace").replace("\r", "").split("\n\n"):
            fields = dict(re.findall(r"(?m)^(Package|Version|Architecture): *(\S+)", entry))
            if {"Package", "Version"} <= fields.keys() and fields.get("Architecture") != "i386":
                index.setdefault(fields["Package"], []).append(fields["Version"])
        return index

    def add(self, node: Node) -> None:
        """An entry of the user's own for it is used as it is. One of ours that apt rejects does not stay."""
        entry, login = own_file("sources.list.d", self.role, ".list"), own_file("auth.conf.d", self.role, ".conf")
        if not self._is_listed(entry):
            official = next((path for site, path in KEYRINGS.items() if self.address.startswith(site)), None)
            keyring = Path(official) if official else own_file("keyrings", self.role, ".gpg")
            files.write(keyring, dearmoured(self.key.encode() if ARMOUR in self.key else self._fetch(node, self.key)))
            files.write(entry, f"deb [signed-by={keyring}] {self.address}/ /\n")
        else:
            entry.unlink(missing_ok=True)
        files.write_or_remove(login, netrc(self.url), 0o600)
        if entry.exists():
            alone = [f"Dir::Etc::SourceList={entry}", "Dir::Etc::SourceParts=-", "APT::Get::List-Cleanup=false"]
            options = [word for option in (*alone, "APT::Update::Error-Mode=any") for word in ("-o", option)]
            try:
                commands.run(["apt-get", *apt.OPTIONS, *options, "update"], {**node.environment, **apt.QUIET})
            except commands.CommandError as error:
                entry.unlink()
                login.unlink(missing_ok=True)
                raise FleetError(
                    f"apt rejects {self.address}:\n{error.output}\n"
                    f"A mirror that signs with a key of its own needs {self.role}_repository_key."
                ) from None
        apt.update(node)

    def is_outdated(self) -> bool:
        """Whether our entry has another address or login than this."""
        entry = files.read(own_file("sources.list.d", self.role, ".list"))
        login = files.read(own_file("auth.conf.d", self.role, ".conf"))
        return bool(entry) and (f" {self.address}/ " not in entry or login != netrc(self.url))

    def _is_listed(self, but: Path) -> bool:
        folder = APT / "sources.list.d"
        paths = {APT / "sources.list", *folder.glob("*.list"), *folder.glob("*.sources")} - {but}
        entries = (entry for path in paths for entry in re.split(r"\n\s*\n", re.sub(r"#.*", "", files.read(path))))
        words = (word for entry in entries if not re.search(r"(?im)^Enabled: *no", entry) for word in entry.split())
        return self.address in {word.replace("$(ARCH)", self.address.rpartition("/")[2]).rstrip("/") for word in words}

    def _fetch(self, node: Node, url: str) -> bytes:
        """With apt's own client, and so with its proxies and certificates."""
        address = URL_CREDENTIALS.sub("", url)
        with tempfile.TemporaryDirectory() as name:
            login, target = Path(name, "login"), Path(name, "file")
            files.write(login, netrc(url) + netrc(self.url), 0o600)
            options = ["-o", f"Dir::Etc::netrc={login}"] if login.stat().st_size else []
            try:
                commands.run(["/usr/lib/apt/apt-helper", *options, "download-file", address, target], node.environment)
            except commands.CommandError as error:
                message = next((line for line in error.output.splitlines() if line.startswith("E:")), str(error))
                raise FleetError(
                    f"Cannot fetch {address}: {message}\n"
                    f"A proxy goes in vllm_environment, and a mirror, with its login, in {self.role}_repository."
                ) from None
            return target.read_bytes()


def own_file(folder: str, role: str, ending: str = "") -> Path:
    """Of several pins for a version the first counts, so ours sorts before that of NVIDIA's pinning packages."""
    return APT / folder / f"00-vllm-fleet-{role.replace('_', '-')}{ending}"


def netrc(url: str) -> str:
    parts = urllib.parse.urlsplit(url)
    if parts.username is None:
        return ""
    name, password = (urllib.parse.unquote(text or "") for text in (parts.username, parts.password))
    machine = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rpartition('/')[0]}/"
    return f"machine {machine} login {name}" + (f" password {password}\n" if password else "\n")


def dearmoured(key: bytes) -> bytes:
    """A bare machine has no gpg."""
    if key[:1] >= b"\x80" and ARMOUR.encode() not in key:
        return key
    blocks = re.findall(rf"(?s){ARMOUR}(.*?)-----END", key.decode(errors="replace"))
    bodies = ("".join(re.findall(r"(?m)^\s*([A-Za-z0-9+/]+=*)\s*$", block)) for block in blocks)
    try:
        if binary := b"".join(map(base64.b64decode, bodies)):
            return binary
    except ValueError:
        pass
    raise FleetError(
        "The repository's key is not an OpenPGP public key. Name another in the variable *_repository_key."
    )
