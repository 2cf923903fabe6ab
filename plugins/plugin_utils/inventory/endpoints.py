"""Where a fleet's servers answer, as its inventory tells it."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ...module_utils.schema.spec import HostConfig, Secrets, Service
from ...module_utils.schema.validator import KeyPath
from ...module_utils.system.ports import EVERY_ADDRESS, is_loopback
from ..config.service_layer import ADDRESS
from .keys import AutoKey

VARIABLES = ("vllm_address", "ansible_host")
KeySource = Literal["auto", "inventory", "none"]


@dataclass(frozen=True)
class Endpoint:
    host: str
    node_address: str
    service: Service
    key: KeySource = "none"

    @property
    def label(self) -> str:
        return f"{self.host}/{self.service.name}"

    @property
    def scheme(self) -> str:
        return "https" if self.service.args.get("ssl-certfile") else "http"

    def address(self, seen_from: str = "") -> str:
        """`seen_from` is a host of the inventory."""
        if self.service.host not in EVERY_ADDRESS:
            return self.service.host
        if seen_from == self.host and self.scheme == "http":  # a certificate names the node
            return "::1" if self.service.host == "::" else "127.0.0.1"
        return self.node_address

    def authority(self, seen_from: str = "") -> str:
        return authority(self.address(seen_from), self.service.port)

    def url(self, seen_from: str = "") -> str:
        return f"{self.scheme}://{self.authority(seen_from)}"

    def obstacle(self, seen_from: str = "") -> str:
        """Why it cannot be reached from there, with the fix."""
        if ":" in self.address(seen_from) and self.service.host == "0.0.0.0":
            return f'{self.label} listens only on IPv4, and its node is {self.node_address}. Set its host to "::"'
        if seen_from == self.host or not is_loopback(self.address()):
            return ""
        if is_loopback(self.service.host):
            return f"{self.label} listens only on loopback. Set its host to 0.0.0.0, with an api_key"
        return f"{self.host} is known only as {self.node_address}. Set its vllm_address"


def authority(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def node_address(plain: Mapping[str, Any], at: KeyPath) -> str:
    """How other machines reach the host of `at`, by those of VARIABLES that it has."""
    given = plain.get("vllm_address")
    own = (at / "vllm_address").text(given.strip("[]") if isinstance(given, str) else given, ADDRESS)
    return own or str(plain.get("ansible_host") or at.host)


def resolved(name: str) -> str:
    """Its IPv4 address. An alias of SSH's has none."""
    try:
        return socket.gethostbyname(name)
    except (OSError, UnicodeError):
        return ""


def of_host(host: str, address: str, host_config: HostConfig) -> list[Endpoint]:
    return [
        Endpoint(host, address, service, _key_source(host_config.secrets.get(name, Secrets())))
        for name, service in sorted(host_config.services.items())
        if service.desired.is_deployed and service.takes_requests
    ]


def _key_source(secrets: Secrets) -> KeySource:
    if any(isinstance(key, AutoKey) for key in secrets.api_keys):
        return "auto"
    return "inventory" if secrets.api_keys else "none"
