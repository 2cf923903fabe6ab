"""Reading the proxmox_host_* and proxmox_vm_* variables."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils.provision.proxmox.spec import MOST_DEVICES, Hypervisor, Vm, card_of
from ....module_utils.schema.validator import ACCOUNT, WORD, Finding, KeyPath, TextPattern, as_text
from ..settings import Variables

HOST_VARIABLES = ("proxmox_host_gpus", "proxmox_host_kernel_options", "proxmox_host_allow_console_gpu")
CLAIMS = ("proxmox_vm_host", "proxmox_vm_id", "proxmox_vm_gpus")
_OTHERS = "name image cores memory disk storage bridge vlan address gateway nameservers user ssh_keys pinning clique"
VM_VARIABLES = (*CLAIMS, *(f"proxmox_vm_{name}" for name in _OTHERS.split()))
VARIABLES = (*HOST_VARIABLES, *VM_VARIABLES)

CARD = TextPattern(r"(?i)([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}(\.0)?", "a GPU's PCI address, such as 0000:01:00")
OPTION = TextPattern(r"\w[\w.,:=/@+-]*", "one kernel option without spaces, quotes or semicolons")
NAME = TextPattern(r"(?i)(?!.*(\.-|-\.|\.\.))[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "a DNS name")
IDENTIFIER = TextPattern(r"[A-Za-z][\w.-]*", "a name as Proxmox shows it")
SOURCE = TextPattern(
    r"(https?://\S+|/[^,\r\n]+)(?<!\.[xg]z)(?<!\.zst)(?<!\.iso)", "a URL or path of a qcow2 or raw image"
)
CHECKSUM = TextPattern(
    r"(?i)(sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128}", "sha256:... or sha512:..., in hexadecimal"
)
KEY = TextPattern(r"(ssh|ecdsa|sk)-\S+ AAAA[\w+/=]+( [^\r\n]*)?", "a public key as in a .pub file")
PINNING = TextPattern(
    r"(?i)numa|none|[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?)*", "numa, none or CPUs like 0-7,16"
)
MIB_IN = {"m": 1, "g": 1 << 10, "t": 1 << 20}


@dataclass(frozen=True)
class ProxmoxSpec:
    hypervisor: Hypervisor
    vm: Vm | None


def read(host: str, variables: Mapping[str, Any]) -> tuple[ProxmoxSpec, list[Finding]]:
    given = Variables(host, variables)
    options, at = given["proxmox_host_kernel_options"]
    hypervisor = Hypervisor(
        dict.fromkeys(_cards(*given["proxmox_host_gpus"]), ""),
        at.texts(options.split() if isinstance(options, str) else options, OPTION),
        given.switch("proxmox_host_allow_console_gpu"),
    )
    if given["proxmox_vm_id"][0] is not None and "proxmox_vm_host" not in variables:
        (given.root / "proxmox_vm_host").error("is missing. Name the hypervisor as the inventory has it.")
    vm = _vm(host, given) if given["proxmox_vm_host"][0] is not None else None
    return ProxmoxSpec(hypervisor, vm), given.root.findings


def claims(guests: Mapping[str, Mapping[str, Any]]) -> tuple[dict[str, str], list[Finding]]:
    """The guest of each card, from the CLAIMS of all guests of one hypervisor. Findings name the guest."""
    root, owners = KeyPath(""), dict[str, str]()
    for guest, variables in guests.items():
        cards = _cards(
            variables.get("proxmox_vm_gpus") or None, KeyPath(guest, f"proxmox_vm_gpus of {guest}", root.findings)
        )
        for key, item in (("id", f"VM {variables.get('proxmox_vm_id')}"), *(("gpus", card) for card in cards)):
            if item != "VM None" and owners.setdefault(item, guest) != guest:
                at = KeyPath(guest, f"proxmox_vm_{key}", root.findings)
                at.error(f"{owners[item]} and {guest} both have {item}. Remove it from one of them.")
    return {item: guest for item, guest in owners.items() if CARD.fits(item)}, root.findings


def _vm(host: str, given: Variables) -> Vm:
    value, at = given["proxmox_vm_image"]
    image = at.fields({"url": value} if isinstance(value, str) else value, ("url", "checksum"))
    if value is not None and not (image.get("url") and image.get("checksum")):
        at.error("needs a url and a checksum. Debian publishes SHA512SUMS beside its images, and Ubuntu SHA256SUMS.")
    gpus, gpus_at = given["proxmox_vm_gpus"]
    (vmid, id_at), (pinning, pinning_at) = given["proxmox_vm_id"], given["proxmox_vm_pinning"]
    (name, name_at), (keys, keys_at) = given["proxmox_vm_name"], given["proxmox_vm_ssh_keys"]
    address, gateway, nameservers = _network(given)
    vm = Vm(
        host=given.text("proxmox_vm_host", WORD),
        id=id_at.integer(vmid, 100, 999_999_999) or 0,
        name=name_at.text(as_text(name) or host.replace("_", "-"), NAME),
        gpus=None if gpus is None else _cards(gpus, gpus_at),
        image=(at / "url").text(image.get("url"), SOURCE),
        checksum=(at / "checksum").text(image.get("checksum"), CHECKSUM).lower().rpartition(":")[2],
        cores=given.integer("proxmox_vm_cores", 1, 1024),
        memory=_size(*given["proxmox_vm_memory"], "m"),
        disk=_size(*given["proxmox_vm_disk"], "g"),
        storage=given.text("proxmox_vm_storage", IDENTIFIER),
        bridge=given.text("proxmox_vm_bridge", IDENTIFIER),
        vlan=given.integer("proxmox_vm_vlan", 1, 4094),
        address=address,
        gateway=gateway,
        nameservers=nameservers,
        user=given.text("proxmox_vm_user", ACCOUNT),
        ssh_keys=keys_at.texts(keys.strip().splitlines() if isinstance(keys, str) else keys, KEY),
        pinning=pinning_at.text("none" if pinning is False else as_text(pinning), PINNING).lower(),
        clique=given.switch_if_set("proxmox_vm_clique"),
    )
    if vm.host == host:
        (given.root / "proxmox_vm_host").error("names this host itself. Set it on the guests only.")
    if vm.clique and len(vm.gpus or []) < 2:
        (given.root / "proxmox_vm_clique").error("needs at least two proxmox_vm_gpus.")
    if vm.pinning == "numa" and not vm.gpus:
        pinning_at.error("numa follows the GPUs, so it needs proxmox_vm_gpus.")
    return vm


def _cards(value: Any, at: KeyPath) -> list[str]:
    written = at.texts(value.replace(",", " ").split() if isinstance(value, str) else value, CARD)
    cards = list(dict.fromkeys(map(card_of, written)))
    if len(cards) < len(written):
        at.error("names a GPU twice.")
    if len(cards) > MOST_DEVICES:
        at.error(f"names more than {MOST_DEVICES} GPUs, which is Proxmox's limit for a VM.")
    return cards


def _size(value: Any, at: KeyPath, bare: str) -> int | None:
    """In MiB. A bare number means what it means to Proxmox."""
    match = re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]+)?) ?(?:([mgt])(?:i?b)?)?", str(value).strip().lower())
    if match and (size := int(float(match[1]) * MIB_IN[match[2] or bare])) >= MIB_IN["g"]:
        return size
    if value is not None:
        at.error(f"should be a size of at least 1G, such as 64G. A bare number counts {bare.upper()}iB.")
    return None


def _network(given: Variables) -> tuple[str, str, list[str]]:
    def parsed(name: str, text: str, parse: Any, described: str) -> str:
        try:
            return text and str(parse(text))
        except ValueError:
            (given.root / name).error(f"should be {described}.")
            return ""

    address = given.text("proxmox_vm_address", WORD).lower()
    if address and address != "dhcp":
        described = "dhcp, or an IPv4 address with its prefix, such as 192.168.1.50/24"
        address = parsed("proxmox_vm_address", address if "/" in address else "?", ipaddress.IPv4Interface, described)
    gateway = parsed("proxmox_vm_gateway", given.text("proxmox_vm_gateway", WORD), ipaddress.IPv4Address, "an address")
    if gateway and address == "dhcp":
        (given.root / "proxmox_vm_gateway").error("cannot go with dhcp. Remove it, or give an address.")
    names = given.names("proxmox_vm_nameservers", WORD)
    return (
        address,
        gateway,
        [parsed("proxmox_vm_nameservers", name, ipaddress.ip_address, "addresses") for name in names],
    )
