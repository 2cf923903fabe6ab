from __future__ import annotations

DOCUMENTATION = r"""
module: turn
short_description: Find out whether a host must wait its turn to switch
description:
  - Runs on the controller, after M(gpufleet.vllm.serve_unit) has run on all hosts.
author: The vllm-fleet maintainers
extends_documentation_fragment:
  - gpufleet.vllm.common
"""

EXAMPLES = r"""
- name: Look for replicas
  gpufleet.vllm.turn:
  register: turn
"""

RETURN = r"""
in_turn:
  description: Whether this host and another would both interrupt a service with the same served name.
  type: bool
  returned: success
"""
