# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: image
short_description: Pull or build an image
description:
  - Pulls an image by its digest, or builds one, and tags it so that C(docker image prune) spares it. A service that
    asks for the same image uses it. Docker is installed if the node has none.
  - Each run asks where the tag points. If it has moved, the new image arrives beside the old one and the task is
    C(changed). Give C(NAME@sha256:DIGEST) to stay on one.
  - An image is built again when its files, its branch or the tag of its C(base) have changed. The C(FROM) lines of a
    Dockerfile are resolved only then.
  - The playbook C(gpufleet.vllm.prune) counts the image as unused unless a service or C(vllm_images) names it.
author: The vllm-fleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.vllm.common
  - gpufleet.vllm.common.public
options:
  name:
    description: An image in a registry or on the node. Either this or O(build) is required.
    type: str
  build:
    description:
      - An image for the node to build. A relative path starts at the inventory's folder, or without one at the current
        folder.
      - C(context) is a folder with a Dockerfile, on the controller or else on the node. Beside C(repo), it is a
        subfolder.
      - C(repo) is a git repository, with C(ref) or C(pull_request).
      - C(dockerfile), C(target) and C(args) are as for C(docker build). C(args) go into the lock, so secrets are
        refused.
      - C(base), in place of a Dockerfile, is an image to add to. Its entrypoint, user and variables stay. The next five
        are added in this order.
      - C(system_packages) are for apt.
      - C(packages) are for pip or uv. vLLM, torch, Triton, FlashInfer and NVIDIA's libraries keep their versions unless
        you name them here.
      - C(files) maps a path in the image, or C(vllm/PATH) within the installed vLLM, to a file on the controller.
      - C(patches) apply to the repository, or to the vLLM in C(base). For C(base), their tests, docs, examples and
        benchmarks are left out, and any other change outside C(vllm/) is an error.
      - C(mods) are folders with a C(run.sh), each run once as root without a GPU, for an hour at most. As a mapping, a
        mod has C(folder), and optionally C(at) for its place in the image, C(run) for a bash command, C(env), and
        C(origin) as a note for the lock. By default it is placed in C(/workspace/mods/NAME), and C(WORKSPACE_DIR) names
        the image's working folder.
    type: dict
  wait:
    description:
      - With V(false), the task only starts the work, and RV(staged) is V(false). The same task without it waits for
        the end.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Pull an image
  gpufleet.vllm.image:
    name: vllm/vllm-openai:v0.34.0

- name: Add a package to it
  gpufleet.vllm.image:
    build:
      base: vllm/vllm-openai:v0.34.0
      packages: [soundfile]
  register: built

- name: Show the name for docker run
  ansible.builtin.debug:
    msg: "{{ built.location }}"
"""

RETURN = r"""
pin:
  description: As in a lock, with the C(digest), or the C(id) of a local or built image.
  type: dict
  returned: success
location:
  description: The image's name for C(docker run). Until RV(staged) is V(true), it is a prediction.
  type: str
  returned: success
  sample: vllm/vllm-openai@sha256:6d2c9f...
staged:
  description: Whether it is on the node now.
  type: bool
  returned: success
"""
