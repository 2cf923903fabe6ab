from __future__ import annotations

DOCUMENTATION = r"""
module: turn
short_description: Find out whether a host must wait its turn to switch
description:
  - Runs on the controller, after M(gpufleet.vllm.serve_unit) has run on all hosts.
author: The vllm-fleet maintainers
extends_documentation_fragment:
  - gpufleet.vllm.common
options:
  take:
    description: The host's turn has come. Fail if one of its replicas has failed meanwhile.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Look for replicas
  gpufleet.vllm.turn:
  register: turn
"""

RETURN = r"""
in_turn:
  description: Whether this host would interrupt a served name that another host is changing too.
  type: bool
  returned: success
"""
