"""The agent: module_utils, packed for a node."""

from __future__ import annotations

import base64
import functools
import hashlib
import io
import zipfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "module_utils"
# Past the link, so that a running launcher keeps importing from its own version. The open folder keeps that version.
MAIN = """\
import os, pathlib, sys

folder = pathlib.Path(sys.path[0]).absolute()
sys.path[0] = os.path.realpath(folder)
os.open(sys.path[0], os.O_RDONLY)
from vllm_fleet.agent import main

sys.exit(main(sys.argv[1:], folder.parents[1]))
"""
# As Python exits, it would search all that was imported for cycles, several times over.
INIT = "import atexit, gc\n\natexit.register(gc.freeze)\n"
# Read by ansible-playbook itself, so that every task sends the same version and none reads the files again.
_FILES = {
    "__main__.py": MAIN.encode(),
    "vllm_fleet/__init__.py": INIT.encode(),
    **{f"vllm_fleet/{path.relative_to(SOURCE)}": path.read_bytes() for path in sorted(SOURCE.rglob("*.py"))},
}
VERSION = hashlib.sha256(b"\0".join(name.encode() + b"\0" + code for name, code in _FILES.items())).hexdigest()[:16]


@functools.cache
def archive() -> str:
    """A zip file, in base64."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, code in _FILES.items():
            bundle.writestr(name, code)
    return base64.b64encode(buffer.getvalue()).decode()
