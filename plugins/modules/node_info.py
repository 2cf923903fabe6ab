# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: node_info
short_description: Read a node's hardware, and what it serves
description:
  - Reads the hardware, the journal, and which of the current runtimes and models are whole. It reads no weights and
    installs nothing, so it works on a bare host.
  - If an earlier run's switch or comparison is under way, it waits for that.
author: The vllm-fleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.vllm.common
  - gpufleet.vllm.common.public
"""

EXAMPLES = r"""
- name: Inspect the node
  gpufleet.vllm.node_info:
  register: node

- name: Show its GPUs
  ansible.builtin.debug:
    msg: "{{ node.inspection.observed.gpus | default([]) }}"
"""

RETURN = r"""
inspection:
  description: What was found. A field that is empty or at its default is left out.
  type: dict
  returned: success
  contains:
    hardware:
      description: GPUs, their links, the driver, the CPU and the memory, from nvidia-smi, /sys and /proc. Zero and
        empty text mean unknown. C(driver.state) is C(working), C(missing), C(unloaded), C(mismatched), C(hanging) or
        C(failing).
      type: dict
    observed:
      description: The part of that which a lock holds.
      type: dict
    current:
      description: The node's verified state, with its C(services) by name.
      type: dict
    links:
      description: The IPv4 links, each with its C(name), C(address), C(prefix), C(mtu), C(speed) and C(rdma) device.
      type: list
      elements: dict
"""
