"""The stand-in for vLLM in the forms that a runtime takes, and models for it."""

import contextlib
import json
import random
import shutil
import struct
import zipfile
from pathlib import Path
from urllib.parse import quote

from tests.rig import machine
from tests.standins.vllm.vllm import pause

SOURCE = machine.CHECKOUT / "tests/standins/vllm"
COMMAND = "#!/usr/bin/python3\nimport sys\nfrom vllm.cli import main\nsys.exit(main())\n"


@contextlib.contextmanager
def paused(host, step):
    """Meanwhile the servers of this host that have this STANDIN_PAUSE_AT wait there.

    Yields a function that tells whether one does.
    """
    file = pause.FILE.format(step)
    host.run(f"touch {file}")
    try:
        yield lambda: bool(host.run(f"flock --nonblock {file} true", check=False).rc)
    finally:
        host.run(f"rm -f {file}")


def wheel(folder, name="vllm", version="0.33.0", requires=(), files=None, command=None):
    """Under any other name than vllm, or with the module of another `command`, it holds only `files`."""
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    metadata = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {item}" for item in requires)]
    about = {
        "METADATA": "\n".join(["Metadata-Version: 2.1", *metadata, ""]),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **({"entry_points.txt": f"[console_scripts]\nvllm = {command or 'vllm.cli'}:main\n"} if name == "vllm" else {}),
    }
    sources = [] if command else sorted(SOURCE.glob(f"{name}/*.py"))
    files = {f"{name}/{file.name}": file.read_text() for file in sources} | (files or {})
    files |= {f"{name}-{version}.dist-info/{file}": text for file, text in {**about, "RECORD": ""}.items()}
    files[f"{name}-{version}.dist-info/RECORD"] = "".join(f"{file},,\n" for file in files)
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(zipfile.ZipInfo(file), text)
    return path


def push(registry, name, scratch, entrypoint=("vllm", "serve"), packages=()):
    command = Path(scratch, "vllm-command")
    command.write_text(COMMAND)
    command.chmod(0o755)
    folders = {SOURCE / "vllm": "/opt/standin/vllm", command: "/usr/local/bin/vllm"}
    folders |= {package: f"/opt/standin/{package.name}" for package in packages}
    return registry.push(name, entrypoint=entrypoint, folders=folders, env={"PYTHONPATH": "/opt/standin"})


def as_index(folder):
    """Give each subfolder of wheels the page that a package index has."""
    for project in Path(folder).iterdir():
        names = sorted(path.name for path in project.glob("*.whl"))
        (project / "index.html").write_text("".join(f'<a href="{quote(name)}">{name}</a>\n' for name in names))
    return folder


def repository(folder, part=""):
    shutil.copytree(SOURCE / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    machine.run("git", "init", "-q", "-b", "main", folder)
    return commit(folder)


def commit(folder):
    git = ("git", "-C", folder, "-c", "user.name=rig", "-c", "user.email=rig@example.invalid")
    machine.run(*git, "add", "-A")
    # After a large commit, git would repack in the background, while the test copies the folder.
    machine.run(*git, "-c", "gc.auto=0", "commit", "-q", "--allow-empty", "-m", "Move on")
    return machine.run(*git, "rev-parse", "HEAD").strip()


def model(seed=0, size=100_000, **knobs):
    """Files by name. `knobs` are the stand-in's, such as standin_fault="die"."""
    header = json.dumps({"weight": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return {
        "config.json": json.dumps({"model_type": "llama", "max_position_embeddings": 4096, **knobs}),
        "tokenizer.json": "{}",
        "model.safetensors": struct.pack("<Q", len(header)) + header + random.Random(seed).randbytes(size),
    }
