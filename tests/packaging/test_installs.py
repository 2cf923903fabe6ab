"""Each way to install the collection, used as a newcomer would. Only the installers use the network.

A whole run is rehearsed for each place where Ansible may find the collection. Other ways to that place bring the same.
"""

import re
import shlex
import sys
import tarfile
import venv
from pathlib import Path

import pytest

from tests.packaging.commands import ROOT, run

OWN_BIN = Path(sys.executable).parent
COLLECTION = "ansible_collections/gpufleet/vllm"
WARNING = re.compile(r"deprecat|\w+Warning:", re.IGNORECASE)
# Check mode on a bare host needs no connection. This keeps it from the Docker and the servers of this machine.
NO_CONNECTIONS = """
import sys

def refuse(event, arguments):
    if event == "socket.connect":
        raise ConnectionRefusedError("this node reaches nothing")

sys.addaudithook(refuse)
"""


@pytest.fixture(scope="module")
def install(uv, tmp_path_factory):
    """A new environment, which cannot see the checkout. Returns the folder of its commands."""

    def make(requirement):
        folder = tmp_path_factory.mktemp("environment")
        venv.create(folder, symlinks=True)
        uv("pip", "install", "--python", folder / "bin" / "python", requirement)
        return folder / "bin"

    return make


@pytest.fixture(scope="module")
def ansible_alone(install):
    return install("ansible-core")


@pytest.fixture
def rehearse(tmp_path):
    """Starts an inventory and runs a playbook on it in check mode, with this machine in its host's place."""
    node = tmp_path / "node"
    venv.create(node, symlinks=True)
    packages = packages_of(node / "bin")
    (packages / "no_connections.py").write_text(NO_CONNECTIONS)
    (packages / "no_connections.pth").write_text("import no_connections")

    def play(commands, playbook="site.yml", init_from=None):
        folder = tmp_path / "fleet"
        started = run((init_from or commands) / "vllm-fleet", "init", folder, cwd=tmp_path, with_stderr=True)
        settings = {
            "ansible_connection": "local",
            "ansible_become": "false",
            "ansible_python_interpreter": node / "bin" / "python",
            "ansible_remote_tmp": node / "tmp",
            "vllm_home": node / "home",
            "vllm_supervisor": "supervisord",
        }
        extra = [f"--extra-vars={name}={value}" for name, value in settings.items()]
        command = [commands / "ansible-playbook", playbook, "--check", "--diff", *extra]
        output = run(*command, cwd=folder, ANSIBLE_HOME=tmp_path / ".ansible", HOME=node, with_stderr=True)
        assert re.search(r"gpu01 +: ok=\d+ +changed=[1-9]\d* +unreachable=0 +failed=0", output), output
        assert "--max-model-len 8192" in output
        assert not (node / "home").exists()
        assert not (folder / "inventory" / ".locks").exists()
        return started + output

    return play


def contents(collection):
    paths = (path for folder in ("meta", "playbooks", "plugins", "roles") for path in (collection / folder).rglob("*"))
    return {
        str(path.relative_to(collection)): path.read_bytes()
        for path in paths
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.fixture
def look_over(repository, tmp_path):
    """Ansible finds the collection in this folder, and it has all files of the repository's. Returns what was said."""

    def check(commands, folder, init_from=None):
        assert contents(folder / COLLECTION) == contents(repository) != {}
        listed = run(commands / "ansible-galaxy", "collection", "list", "gpufleet.vllm", cwd=tmp_path)
        assert re.search(r"gpufleet\.vllm +\d", listed) and str(folder) in listed, listed
        started = run((init_from or commands) / "vllm-fleet", "init", "fleet", cwd=tmp_path, with_stderr=True)
        command = [commands / "ansible-playbook", "site.yml", "--syntax-check"]
        return started + run(*command, cwd=tmp_path / "fleet", ANSIBLE_HOME=tmp_path / ".ansible", with_stderr=True)

    return check


def packages_of(commands):
    return next(commands.parent.glob("lib/python*/site-packages"))


def test_a_galaxy_tarball(ansible_alone, rehearse, tmp_path):
    galaxy = ansible_alone / "ansible-galaxy"
    run(galaxy, "collection", "build", ROOT, cwd=tmp_path)
    (tarball,) = tmp_path.glob("gpufleet-vllm-*.tar.gz")
    with tarfile.open(tarball) as archive:
        strays = [name for name in archive.getnames() if re.match(r"\.|collections|.*(__pycache__|\.locks)", name)]
    assert strays == []
    run(galaxy, "collection", "install", "--offline", tarball, cwd=tmp_path)
    rehearse(ansible_alone, init_from=OWN_BIN)


def test_a_git_url_through_galaxy(ansible_alone, repository, look_over, tmp_path):
    url = f"git+{repository.as_uri()}"
    run(ansible_alone / "ansible-galaxy", "collection", "install", "--offline", url, cwd=tmp_path)
    look_over(ansible_alone, tmp_path / ".ansible/collections", init_from=OWN_BIN)


def test_a_wheel_built_from_the_source_archive(uv, install, repository, look_over, tmp_path):
    uv("build", "--python", sys.executable, "--out-dir", tmp_path / "dist", repository)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    commands = install(wheel)
    assert not WARNING.search(output := look_over(commands, packages_of(commands))), output
    own_use = "from cryptography.hazmat.primitives.asymmetric.dsa import DSAPublicKey"
    assert WARNING.search(run(commands / "python", "-c", own_use, cwd=tmp_path, with_stderr=True)), "Too much is hidden"


def test_a_git_url_as_a_python_package(install, repository, look_over):
    commands = install(f"git+{repository.as_uri()}")
    look_over(commands, packages_of(commands))


def test_a_checkout_from_another_folder(ansible_alone, rehearse):
    rehearse(ansible_alone, ROOT / "site.yml", init_from=OWN_BIN)


@pytest.mark.parametrize("place", [0, -1], ids=["oldest", "newest"])
def test_no_warning_follows_the_readmes_install(uv, repository, rehearse, ansible_releases, tmp_path, place):
    release, commands = list(ansible_releases.values())[place], tmp_path / "bin"
    words = shlex.split(re.search(r"(?m)^uv (tool install .*)", (ROOT / "README.md").read_text())[1], comments=True)
    options = ["--with", release.requirement, "--python", release.python]
    (tmp_path / "vllm-fleet").symlink_to(repository)
    uv(*words, *options, cwd=tmp_path, UV_TOOL_DIR=tmp_path / "tools", UV_TOOL_BIN_DIR=commands)
    output = rehearse(commands)
    output += run(commands / "vllm-fleet", "check", "--offline", cwd=tmp_path / "fleet", with_stderr=True)
    assert not WARNING.search(output), output


@pytest.mark.slow
def test_the_warning_is_filtered_no_longer_than_ansible_needs(uv, ansible_releases, tmp_path):
    oldest = next(iter(ansible_releases.values()))
    uv("venv", "--python", oldest.python, tmp_path / "free")
    uv("pip", "install", "--python", tmp_path / "free", oldest.requirement)
    output = run(tmp_path / "free/bin/ansible", "--version", cwd=tmp_path, with_stderr=True)
    assert WARNING.search(output), "Remove scripts/vllm_fleet_warnings.pth: the oldest ansible-core needs it no longer."
