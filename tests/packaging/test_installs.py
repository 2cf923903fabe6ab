"""Each way to install the collection, used as a newcomer would. Only the installers use the network."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]
OWN_BIN = Path(sys.executable).parent
# Check mode on a bare host needs no connection. This keeps it from the Docker and the servers of this machine.
NO_CONNECTIONS = """
import sys

def refuse(event, arguments):
    if event == "socket.connect":
        raise ConnectionRefusedError("this node reaches nothing")

sys.addaudithook(refuse)
"""


def run(*command, cwd, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ANSIBLE_", "PYTHON"))}
    env = {**inherited, "ANSIBLE_HOME": str(cwd / ".ansible"), **{key: str(item) for key, item in variables.items()}}
    done = subprocess.run(command, cwd=cwd, env=env, input="", capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def uv(tmp_path_factory):
    """With the mirror and the certificates that pip is set to use."""
    folder = tmp_path_factory.mktemp("uv")
    pip = dict(re.findall(r"\.([\w-]+)='(.*)'", run(sys.executable, "-m", "pip", "config", "list", cwd=folder)))
    taken = {"UV_DEFAULT_INDEX": pip.get("index-url"), "SSL_CERT_FILE": pip.get("cert")}
    variables = {name: value for name, value in taken.items() if value and name not in os.environ}
    return lambda *words: run(find_uv_bin(), *words, cwd=folder, **variables)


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


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that changes which are not committed yet are tested too."""
    folder = tmp_path_factory.mktemp("git") / "vllm-fleet"
    ignored = shutil.ignore_patterns(".git", ".venv", ".ansible", ".demo", ".rig", ".*_cache", "__pycache__")
    shutil.copytree(ROOT, folder, symlinks=True, ignore=ignored)
    for words in ("init", "add .", "-c user.name=Test -c user.email=test@example.test commit -m Snapshot"):
        run("git", *words.split(), cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    return folder


@pytest.fixture
def rehearse(tmp_path):
    """Starts an inventory and runs a playbook on it in check mode, with this machine in its host's place."""
    node = tmp_path / "node"
    venv.create(node, symlinks=True)
    packages = next(node.glob("lib/python*/site-packages"))
    (packages / "no_connections.py").write_text(NO_CONNECTIONS)
    (packages / "no_connections.pth").write_text("import no_connections")

    def play(commands, playbook="site.yml", init_from=None):
        folder = tmp_path / "fleet"
        run((init_from or commands) / "vllm-fleet", "init", folder, cwd=tmp_path)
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
        output = run(*command, cwd=folder, ANSIBLE_HOME=tmp_path / ".ansible", HOME=node)
        assert re.search(r"gpu01 +: ok=\d+ +changed=[1-9]\d* +unreachable=0 +failed=0", output), output
        assert "--max-model-len 8192" in output
        assert not (node / "home").exists()
        assert not (folder / "inventory" / ".locks").exists()

    return play


def test_a_galaxy_tarball(ansible_alone, rehearse, tmp_path):
    galaxy = ansible_alone / "ansible-galaxy"
    run(galaxy, "collection", "build", ROOT, cwd=tmp_path)
    (tarball,) = tmp_path.glob("gpufleet-vllm-*.tar.gz")
    with tarfile.open(tarball) as archive:
        strays = [name for name in archive.getnames() if re.match(r"\.|collections|.*(__pycache__|\.locks)", name)]
    assert strays == []
    run(galaxy, "collection", "install", "--offline", tarball, cwd=tmp_path)
    rehearse(ansible_alone, init_from=OWN_BIN)


def test_a_git_url_through_galaxy(ansible_alone, repository, rehearse, tmp_path):
    run(
        ansible_alone / "ansible-galaxy",
        "collection",
        "install",
        "--offline",
        f"git+{repository.as_uri()}",
        cwd=tmp_path,
    )
    rehearse(ansible_alone, init_from=OWN_BIN)


def test_a_wheel_built_from_the_source_archive(uv, install, repository, rehearse, tmp_path):
    uv("build", "--python", sys.executable, "--out-dir", tmp_path / "dist", repository)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    rehearse(install(wheel))


def test_a_git_url_as_a_python_package(install, repository, rehearse):
    rehearse(install(f"git+{repository.as_uri()}"))


def test_a_checkout_from_another_folder(ansible_alone, rehearse):
    rehearse(ansible_alone, ROOT / "site.yml", init_from=OWN_BIN)
