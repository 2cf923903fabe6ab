# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: source_build
short_description: Build vLLM from source, and install it in an environment
description:
  - Builds a wheel, unless the node has it, and installs it. The options are the keys of a source runtime,
    and a service whose runtime has the same uses the result.
  - The build sees no GPU, and is killed if the host runs out of memory. It goes on if the connection is lost.
  - Each run asks where the branch points. If it has moved, the new commit is built beside the old one and the task is
    C(changed). Give a tag or a commit as C(ref) to stay on it.
  - The playbook C(gpufleet.vllm.prune) counts the build as unused unless a service or C(vllm_source_builds) names it.
author: The vllm-fleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.vllm.common
  - gpufleet.vllm.common.public
options:
  source:
    description:
      - vLLM's source, and how to build it. A relative path starts at the inventory's folder, or without one at the
        current folder.
      - C(repo) is a git repository, with a C(ref) or the number of a C(pull_request). With neither, it is the default
        branch.
      - C(archive), in place of C(repo), is a URL, a file, or C(NAME==VERSION) on the package index. Its C(sha256) is
        optional.
      - C(patches) are files on the controller. They are applied in order, and must apply exactly.
      - C(architectures) are the compute capabilities to compile for, by default those of the node's GPUs. It needs
        C(cuda).
      - C(precompiled) compiles nothing, and takes the kernels from a wheel, given as C(vllm==VERSION), a URL or a path
        on the node. With C(true), vLLM picks one by the commit, which is not pinned. It needs C(cuda).
      - C(editable) runs vLLM's Python from a checkout on the node.
      - C(build_env) has variables for the build. The content of a folder that one names is not pinned.
      - C(build_packages) and C(system_packages) are further Python and apt packages for the build.
      - C(build_script) is a file on the controller. It runs in the tree, and must leave one wheel in C($WHEEL_DIR).
    type: dict
    required: true
  cuda:
    description: A CUDA version such as C("13.2"), which chooses torch's index and the toolkit. Without it, a source
      tree is built by C(uv build --wheel), and nothing is set up for GPUs.
    type: raw
  toolkit:
    description: C(auto), the default, takes the node's CUDA toolkit in C(/usr/local) if it has the right version, and
      otherwise NVIDIA's wheels. C(wheels) always takes those. A folder on the node takes that toolkit.
    type: str
  torch:
    description: The version of torch, in place of the one that vLLM names. It needs C(cuda).
    type: str
  torch_index:
    description: A mirror of PyTorch's index, or its index of nightlies. It needs C(cuda).
    type: str
  python:
    description: A version such as C("3.12"). By default the node's if it is 3.11 or newer and vLLM runs on it, and
      otherwise a 3.12 that uv downloads.
    type: raw
  packages:
    description: Further packages for the environment.
    type: list
    elements: str
  overrides:
    description: Requirements that replace those of vLLM and its dependencies.
    type: list
    elements: str
  indexes:
    description: Further package indexes.
    type: list
    elements: str
  find_links:
    description: URLs, or folders on the node, with wheels.
    type: list
    elements: str
  flashinfer:
    description: FlashInfer from git, with C(ref) or C(pull_request), and optionally C(repo). It gets no precompiled
      kernels, so the first start compiles. Its expert-parallel backends need C(BUILD_NVEP=1) in C(vllm_environment).
    type: dict
  flashinfer_index:
    description: A mirror of FlashInfer's precompiled kernels, or V(none).
    type: str
  wait:
    description:
      - With V(false), the task only starts the work, and RV(staged) is V(false). The same task without it waits for
        the end.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Build a release for this node's GPUs
  gpufleet.vllm.source_build:
    source:
      repo: https://github.com/vllm-project/vllm.git
      ref: v0.34.0
    cuda: "13.2"
  register: built

- name: Show the path of its vllm command
  ansible.builtin.debug:
    msg: "{{ built.location }}/bin/vllm"
"""

RETURN = r"""
pin:
  description: As in a lock, with the C(commit) and the versions and hashes of the C(packages).
  type: dict
  returned: success
location:
  description: The environment's folder on the node. Until RV(staged) is V(true), it is a prediction.
  type: str
  returned: success
  sample: /var/lib/vllm-fleet/envs/3b7e51c09a4d8f62
staged:
  description: Whether it is on the node now.
  type: bool
  returned: success
"""
