"""Our netplan file, and putting it into effect on its own interfaces only.

`netplan apply` restarts NetworkManager and flushes every interface that netplan knows. Even `netplan generate` runs a
daemon-reload, which takes the GPUs from other people's containers. So netplan's generator writes into a scratch
folder, and only our interfaces' files go to /run, where the next boot will put the same.
"""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

from ...common import commands, files
from ...common.errors import FleetError
from ...serving.state.units import HEADER
from .decision import Setting, Settings, part

ROOT = Path("/")
FILE = "etc/netplan/60-vllm-fleet-direct-link.yaml"
FOLDERS = ("lib/netplan", "etc/netplan", "run/netplan")  # a later one hides a file of the same name
# From netplan 1.2 on, generate aborts unless systemd calls it, and configure writes the files.
GENERATORS = ("usr/libexec/netplan/configure", "usr/libexec/netplan/generate", "lib/netplan/generate")
PROFILE = "run/NetworkManager/system-connections/netplan-{}.nmconnection"
OUTPUTS = {PROFILE: 0o600, "run/systemd/network/10-netplan-{}.network": 0o644}
# netplan depends on the system's PyYAML, which the interpreter of this module may lack.
TO_JSON = "import json, sys, yaml; json.dump(yaml.load(sys.stdin, yaml.BaseLoader), sys.stdout)"
# The highest, so that ours starts in place of the DHCP profile that DGX OS has for each port.
PRIORITY = '      networkmanager: {passthrough: {connection.autoconnect-priority: "999"}}\n'
TIMEOUT = 30

Outputs = dict[str, str]  # by path under ROOT


def read() -> tuple[Settings, dict[str, Any]]:
    """What our file sets, and the content of the others."""
    _generator()
    contents = {str(path): _parse(path) for path in _paths()}
    ours = part(contents.pop(str(ROOT / FILE), None), "network", "ethernets")
    try:
        return {name: Setting(entry["addresses"][0], int(entry["mtu"])) for name, entry in ours.items()}, contents
    except (LookupError, TypeError, ValueError):
        raise FleetError(f"{ROOT / FILE} was edited and can no longer be read. Delete it, and run again.") from None


def text(settings: Settings) -> str:
    entries = [
        f'    "{name}":\n      renderer: {(renderer := _renderer(name))}\n      addresses: [{setting.address}]\n'
        f"      mtu: {setting.mtu}\n      optional: true\n"  # a boot does not wait for the peer
        + (PRIORITY if renderer == "NetworkManager" else "")
        for name, setting in settings.items()
    ]
    return f"# {HEADER}\nnetwork:\n  version: 2\n  ethernets:\n{''.join(entries)}" if entries else ""


def generate(ours: str) -> Outputs:
    """Has netplan judge this text together with the other files. Nothing on the node changes."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / FILE).parent.mkdir(parents=True)
        for path in _paths():
            (root / FILE).with_name(path.name).symlink_to(path)
        files.write(root / FILE, ours or "network: {version: 2}\n", 0o600)
        try:
            commands.run([_generator(), "--root-dir", root])
        except commands.CommandError as error:
            raise FleetError(f"netplan refuses this configuration:\n{error.output.replace(scratch, '')}") from None
        return {str(path.relative_to(root)): files.read(path) for path in root.glob("run/*/*/*") if path.is_file()}


def activate(ours: str, outputs: Outputs, names: list[str], cabled: list[str]) -> None:
    files.write_or_remove(ROOT / FILE, ours, 0o600)
    for name in names:
        for pattern, mode in OUTPUTS.items():
            path, content = ROOT / pattern.format(name), outputs.get(pattern.format(name))
            if content:
                files.write(path, content, mode)
            elif path.exists():
                path.unlink()
            else:
                continue
            commands.run(["nmcli", "connection", "load", path] if pattern == PROFILE else ["networkctl", "reload"])
            if content and name in cabled:
                up = ["nmcli", "--wait", str(TIMEOUT), "connection", "up", "id", f"netplan-{name}", "ifname", name]
                commands.run(up if pattern == PROFILE else ["networkctl", "reconfigure", name])
            elif content and pattern == PROFILE:  # a connection can stay active without its cable, as it was
                commands.attempt(["nmcli", "device", "reapply", name])


def _renderer(name: str) -> str:
    """Whichever is in charge already: starting the other could take over further interfaces."""
    if _is_active("NetworkManager"):
        state = commands.run(["nmcli", "--get-values", "GENERAL.STATE", "device", "show", name])
        if state.split()[0] != "10":  # unmanaged
            return "NetworkManager"
    if _is_active("systemd-networkd"):
        return "networkd"
    raise FleetError(
        f"NetworkManager does not manage {name}, and systemd-networkd is not running. "
        "Let NetworkManager manage it, or run `systemctl enable --now systemd-networkd`."
    )


def _is_active(unit: str) -> bool:
    return commands.attempt(["systemctl", "is-active", unit]).returncode == 0


def _generator() -> Path:
    for path in (ROOT / name for name in GENERATORS if (ROOT / name).exists()):
        return path
    raise FleetError("direct_link needs netplan, which DGX OS and Ubuntu have. Install the package netplan.io.")


def _paths() -> list[Path]:
    return list({path.name: path for folder in FOLDERS for path in (ROOT / folder).glob("[!.]*.yaml")}.values())


def _parse(path: Path) -> Any:
    done = commands.attempt(["/usr/bin/python3", "-I", "-c", TO_JSON], stdin=files.read(path))
    if done.returncode:  # the parser's message can quote a Wi-Fi password
        raise FleetError(f"{path} is not valid YAML. `netplan get` shows where.")
    return json.loads(done.stdout)
