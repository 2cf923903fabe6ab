from __future__ import annotations

DOCUMENTATION = r"""
module: source_build
short_description: Build and install source runtimes
description:
  - Builds each pinned source into a wheel, unless the node has that wheel, and installs it in an environment.
  - The build sees no GPU, and gives way when the host's memory runs low.
author: The vllm-fleet maintainers
extends_documentation_fragment:
  - gpufleet.vllm.common
  - gpufleet.vllm.common.node
  - gpufleet.vllm.common.staging
"""

EXAMPLES = r"""
- name: Build and install source runtimes
  gpufleet.vllm.source_build:
    pins: "{{ resolved.pins.source }}"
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
    staging_adapter.run("source")
