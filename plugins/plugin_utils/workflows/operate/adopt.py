"""Adding a node's running servers to its file in host_vars."""

from __future__ import annotations

from pathlib import Path

from ....module_utils.common.errors import FleetError
from ....module_utils.common.serialize import Diff
from ....module_utils.operations.adopt import running as on_node
from ...importer import paste, writing
from ...importer.paste import Imported
from ...inventory import user_files
from ..host import Host


def adopt(host: Host) -> None:
    if not (servers := host.node.call(on_node.find)):
        host.say(f"{host.name}: no vLLM server is running that the collection did not start.")
        return
    imported = paste.read_running(servers)
    path = user_files.host_file_of(host.lock_path().parent.parent / "host_vars", host.name)
    if "vllm_services" in host.variables and not user_files.has_services(path):
        raise FleetError(
            f"This host's vllm_services is not in {path}, and a second one there would hide it. "
            "Add this to it by hand:\n" + writing.as_yaml(imported)
        )
    if not (added := writing.add_to_file(path, imported, write=not host.check_mode)):
        host.say(f"{host.name}: {path} has its running servers already.")
        return
    host.say("\n".join(f"{host.name}: {line}" for line in _lines(host, path, added)))
    host.report(Diff(str(path), "", writing.as_yaml(added)))


def _lines(host: Host, path: Path, added: list[Imported]) -> list[str]:
    return [
        *(f"{entry.name}: {note}" for entry in added for note in entry.notes),
        *[writing.VAULT_ADVICE] * any(entry.secrets for entry in added),
        f"{'Would add' if host.check_mode else 'Added'} {', '.join(entry.name for entry in added)} to {path}.",
        f"Nothing was stopped. To take over: ansible-playbook site.yml -l {host.name} -e vllm_replace=true",
    ]
