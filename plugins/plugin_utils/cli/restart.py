"""vllm-fleet restart SERVICE."""

from __future__ import annotations

from functools import partial

from . import control

HELP = "Restart a service and verify it."
DETAILS = """
Replicas restart one at a time, and the first failure ends the command. To apply an edit of the inventory, use
`vllm-fleet apply`.
"""
add_arguments = control.add_arguments
run = partial(control.run, "restart")
