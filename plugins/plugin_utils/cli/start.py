"""vllm-fleet start SERVICE."""

from __future__ import annotations

from functools import partial

from . import control

HELP = "Start a service that is down, and verify it."
DETAILS = """
It starts as it was last verified. To apply an edit of the inventory, use `vllm-fleet apply`.
"""
add_arguments = control.add_arguments
run = partial(control.run, "start")
