"""Two hosts of an inventory that are one machine. Each would stop the other's services."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ...module_utils import records
from ...module_utils.description.findings import Finding
from ...module_utils.wording import listed
from ..inventory.hosts import plain_variables, serves
from ..inventory.spans import Lookup

# Behind different jump hosts or accounts, one address can be several nodes.
CONNECTION = ("ansible_connection", "ansible_host", "ansible_port", "ansible_user", "ansible_become", "vllm_home")
SSH_OPTIONS = ("ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args")


def addresses(hosts: Iterable[str], lookup: Lookup) -> dict[str, str]:
    """For each node, a value that is the same for hosts that the inventory reaches in the same way."""
    found = {}
    for host in hosts:
        if "vllm_services" in lookup(host) or serves(host, lookup):
            given = plain_variables(lookup(host), (*CONNECTION, *SSH_OPTIONS), host)[0]
            connection = given.get("ansible_connection", "ssh")
            address = [given.get("ansible_host", host), str(given.get("ansible_port", 22))]
            account = "" if given.get("ansible_become", True) in (True, "true", "yes") else given.get("ansible_user")
            others = [account, *map(given.get, ("vllm_home", *SSH_OPTIONS))]
            found[host] = records.digest(repr([connection, connection == "local" or address, others]))
    return found


def findings(host: str, identities: Mapping[str, str]) -> Iterator[Finding]:
    own = identities.get(host)
    if own and (others := [other for other in identities if other != host and identities[other] == own]):
        yield Finding(
            "error",
            host,
            "ansible_host",
            f"is the same machine as {listed(others)}, so each would stop the other's services. "
            "Correct the address, or put all its services under one host.",
        )
