"""Lets the scenarios' runs share the modules that Ansible packs. Packing is half of a run's work on the controller."""

import hashlib
from pathlib import Path

from ansible import constants
from ansible.plugins.callback import CallbackBase
from ansible.release import __version__

CHECKOUT = Path(__file__).resolve().parents[3]


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "shared_packs"

    def v2_playbook_on_start(self, playbook):
        """A pack holds code alone, no arguments, and Ansible locks each one while it writes it."""
        sources = hashlib.sha256(__version__.encode())
        for path in sorted(CHECKOUT.glob("plugins/module*/**/*.py")):
            sources.update(bytes(path) + path.read_bytes())
        shared = CHECKOUT / ".rig/packs" / sources.hexdigest()[:12]
        shared.mkdir(parents=True, exist_ok=True)
        Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache").symlink_to(shared)
