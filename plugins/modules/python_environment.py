from __future__ import annotations

DOCUMENTATION = r"""
module: python_environment
short_description: Install wheel runtimes
description:
  - Makes a uv environment from each pinned package set, checking every file's hash.
  - An environment whose packages were changed by hand is made anew.
author: The vllm-fleet maintainers
extends_documentation_fragment:
  - gpufleet.vllm.common
  - gpufleet.vllm.common.node
  - gpufleet.vllm.common.staging
"""

EXAMPLES = r"""
- name: Install wheel runtimes
  gpufleet.vllm.python_environment:
    pins: "{{ resolved.pins.environment }}"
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
    staging_adapter.run("environment")
