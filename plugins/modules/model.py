from __future__ import annotations

DOCUMENTATION = r"""
module: model
short_description: Download and verify models
description:
  - Adopts or downloads the pinned files of each model, verifies their hashes and repairs damaged ones.
  - A folder on the node is fingerprinted, and never written to.
author: The vllm-fleet maintainers
extends_documentation_fragment:
  - gpufleet.vllm.common
  - gpufleet.vllm.common.node
  - gpufleet.vllm.common.staging
"""

EXAMPLES = r"""
- name: Download and verify models
  gpufleet.vllm.model:
    pins: "{{ resolved.pins.model }}"
  register: launched

- name: Wait for it
  gpufleet.vllm.wait:
    tasks: ["{{ launched }}"]
"""

RETURN = r"""
done:
  description: What was already staged, by name, each with its complete C(pin) and its C(location).
  type: dict
  returned: success
jobs:
  description: The jobs that stage the rest, by name.
  type: dict
  returned: success
"""

from ..module_utils import staging_adapter

if __name__ == "__main__":
    staging_adapter.run("model")
