"""Keep what a release stores as test data: python -m tests.rig.freeze COMMIT"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tests.rig import earlier, machine, network, standin, views
from tests.rig.scenario import Scenario
from tests.standins.hub import Hub

FOLDERS = "envs/* wheels/* models/*/*/* caches/*/*/* services/*/*/ files/*/*"
OF_THE_RIG = shutil.ignore_patterns("hosts.yml", "vllm_environment.yml", "vllm_registries.yml", "seen", "*.lock")


def freeze(commit, scenario, scratch):
    with Hub(scratch / "hub", network.GATEWAY) as hub:
        hub.add("acme/small", standin.model())
        fleet, hosts = earlier.converge(commit, scenario, hub, scratch)
    kept = scratch / "kept"
    shutil.copytree(fleet.folder, kept / "inventory", ignore=OF_THE_RIG)
    addresses = {host.name: {"ansible_host": host.address} for host in hosts}
    fleet.write(kept / "inventory/hosts.yml", {"all": {"hosts": addresses}})
    for host in hosts:
        host.get(f"{views.HOME}/journal.json", kept / host.name)
        for unit in host.run("ls /etc/systemd/system/vllm-fleet-*.service").stdout.split():
            host.get(unit, kept / host.name)
        listing = host.run(f"cd {views.HOME}; shopt -s nullglob; ls -d {FOLDERS}").stdout
        (kept / host.name / "folders.txt").write_text(listing)
    _require_nothing_local(kept, scratch)
    shutil.rmtree(earlier.STORED / commit, ignore_errors=True)
    shutil.copytree(kept, earlier.STORED / commit)


def _require_nothing_local(folder, scratch):
    mirrors = (word for name in network.MIRRORS - {"NO_PROXY"} for word in os.environ.get(name, "").split())
    local = {str(machine.CHECKOUT), str(scratch), *network.wheel_folders()}
    local |= {urlsplit(word).hostname for word in mirrors if "://" in word} - {None}
    for path in folder.rglob("*"):
        if found := path.is_file() and [word for word in local if word in path.read_text()]:
            sys.exit(f"{path.relative_to(folder)} names {', '.join(found)}, which belongs to this machine.")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.rig.freeze", description=__doc__)
    parser.add_argument("commit")
    commit, scenario = parser.parse_args().commit, Scenario("frozen")
    scenario.create()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            freeze(commit, scenario, Path(scratch))
    finally:
        scenario.destroy()


if __name__ == "__main__":
    main()
