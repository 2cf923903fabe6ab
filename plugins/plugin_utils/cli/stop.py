"""vllm-fleet stop SERVICE."""

from __future__ import annotations

from functools import partial

from . import control

HELP = "Stop a service once its requests have finished, or end a trial."
DETAILS = """
It stays stopped, also through a reboot, until `vllm-fleet start` or the next `vllm-fleet apply`. To stop it for good,
write `state: stopped` in the inventory. A name that several hosts have needs -l HOST or -l all. The service has no unit
meanwhile, so `systemctl start` does not find it.
"""
add_arguments = control.add_arguments
run = partial(control.run, "stop")
