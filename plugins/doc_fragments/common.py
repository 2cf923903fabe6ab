"""Documentation that several modules share."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options: {}
attributes:
  check_mode:
    description: Writes nothing in check mode, and predicts its changes.
    support: full
  diff_mode:
    description: Shows its changes, if it makes any, in diff mode.
    support: full
"""

    NODE = r"""
options:
  node:
    description:
      - The host's settings as JSON. Leave it out, as it is filled from C(vllm_home), C(vllm_environment) and the other
        host settings.
    type: str
    default: "{}"
"""

    STAGING = r"""
options:
  pins:
    description: Pins of this module's kind, as M(gpufleet.vllm.pin_info) returns them, under names of your choice.
    type: dict
    required: true
  allow_downtime:
    description: Whether a build may stop the node's servers when there is too little memory beside them.
    type: bool
    default: false
  rehash:
    description: Read again what is already staged, and repair what differs.
    type: bool
    default: false
notes:
  - The work runs detached on the node. Pass the result to M(gpufleet.vllm.wait).
"""
