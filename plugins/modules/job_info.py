from __future__ import annotations

DOCUMENTATION = r"""
module: job_info
short_description: Look at a node's detached jobs
description:
  - M(gpufleet.vllm.wait) calls this again and again.
author: The vllm-fleet maintainers
extends_documentation_fragment:
  - gpufleet.vllm.common
  - gpufleet.vllm.common.node
options:
  names:
    description: The jobs.
    type: list
    elements: str
    required: true
  wait:
    description: Seconds to wait for all to end, or for one to fail.
    type: int
    default: 0
"""

EXAMPLES = r"""
- name: Look at the jobs
  gpufleet.vllm.job_info:
    names: "{{ launched.jobs.values() | list }}"
"""

RETURN = r"""
jobs:
  description: Each job's C(status) (running, done or failed), C(progress), C(seconds), and C(result) or C(error).
  type: dict
  returned: success
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import adapter
from ..module_utils.node import jobs, processes
from ..module_utils.node.layout import Node

OPTIONS = {"names": {"type": "list", "elements": "str", "required": True}, "wait": {"type": "int", "default": 0}}


def look(module: AnsibleModule, node: Node) -> dict[str, Any]:
    def current() -> dict[str, jobs.Job]:
        return {name: jobs.look(node, name) for name in module.params["names"]}

    def settled() -> bool:
        statuses = {job.status for job in current().values()}
        return "failed" in statuses or "running" not in statuses

    processes.wait_until(settled, module.params["wait"], pause=0.2)
    return {"jobs": current()}


if __name__ == "__main__":
    adapter.run(OPTIONS, look)
