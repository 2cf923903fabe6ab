# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: serve_unit
short_description: Serve a model with vLLM
description:
  - Installs the runtime, downloads the model, renders a systemd unit (or a script for supervisord), starts it and
    proves it with real requests. If that fails, the server that ran before is restored. The node's other services stay.
  - The options are the keys of an entry in C(vllm_services).
  - Tags and version ranges are resolved once and kept in the node's journal. C(-e vllm_update=NAME) moves them forward.
  - C(site.yml) refuses to stop a service that this module made. To hand it over, add it to C(vllm_services).
  - For drivers, a lock in git, copies from peers or a model across nodes, use the role C(gpufleet.vllm.serve).
author: The vllm-fleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.vllm.common
  - gpufleet.vllm.common.public
options:
  name:
    description: The service. Its unit is C(vllm-fleet-NAME.service). Required without O(planned).
    type: str
  state:
    description: C(started) by default. C(on_demand) starts it at its first request. C(stopped) keeps its pins and
      weights. C(absent) drops its pins, and needs no other key. A server that becomes on demand restarts.
    type: str
    choices: [started, on_demand, stopped, absent]
  idle:
    description: With C(on_demand), the time without a request after which it stops, such as C(90s) or C(2h). C(30m) by
      default. With C(never), it stops only to make room.
    type: str
  max_wait:
    description: With C(on_demand), how long a request may wait for it. C(1h) by default.
    type: str
  sleep_level:
    description: With C(on_demand), C(1) or C(2) makes it sleep to free the GPU, where it would otherwise stop.
    type: int
  private_port:
    description: With C(on_demand), the server's own port on loopback. By default its name chooses one from 22000 to
      31999.
    type: int
  runtime:
    description: Required. A name from C(vllm_runtimes), or a mapping with one of C(image), C(wheel), C(source) and
      C(build).
    type: raw
  model:
    description: Required. A Hugging Face repository, or a path on the node that starts with C(/) or C(~/).
    type: str
  revision:
    description: The model's branch, tag or commit. By default its main branch.
    type: str
  model_files:
    description: Patterns of files to download beyond those that vLLM needs, such as C(*.npz) or C(voices/).
    type: list
    elements: str
  args:
    description: The flags of C(vllm serve), as a mapping, a list of words or a command line. By default it listens on
      127.0.0.1:8000.
    type: raw
  env:
    description: The server's environment variables, as a mapping or a list of C(NAME=value). C(true) becomes C(1), and
      C(false) becomes C(0).
    type: raw
  secret_env:
    description: Variables that stay out of the unit, the lock, diffs and logs.
    type: raw
  api_key:
    description: The key that clients must send, or a list of keys. C(auto) makes one.
    type: raw
  allow_unauthenticated:
    description: Let other machines reach the server without a key.
    type: bool
  gpus:
    description: C(all) by default, C(none), or indexes or UUIDs, as in C(0), C("0,1") or C([0, 1]). Not together with
      C(CUDA_VISIBLE_DEVICES).
    type: raw
  user:
    description: The account that runs the server, by default C(vllm_user). An image takes C(container.user) instead.
    type: str
  profiles:
    description: Names from C(vllm_profiles), merged in order. The keys of the service override them.
    type: list
    elements: str
  container:
    description:
      - Settings for an image's container.
      - C(network) is C(host) by default, or C(bridge) with C(ports).
      - C(ipc) is C(host) by default, or C(private) with C(shm_size).
      - C(shm_size), C(memory) and C(memory_swap) take a size such as C(64g), and C(pids_limit) a number.
      - C(user) is C(USER) or C(UID:GID) inside the container.
      - C(volumes) are C(SOURCE:/TARGET[:ro]). A model's path under a target means the matching path under the source.
      - C(ports) are further ports to publish, as C([ADDRESS:]NODE_PORT:CONTAINER_PORT). The server's own is published
        at its C(host) and C(port).
      - C(ulimits) is a mapping, such as C(memlock) to C(-1).
      - C(command) has the words between the entrypoint and the model, such as C([vllm, serve]). By default they follow
        from the entrypoint.
      - C(options) has further words for C(docker run).
    type: dict
  health:
    description:
      - Checks, and timeouts in seconds.
      - C(skip) names checks to leave out.
      - C(request_timeout) (300) is how long a check may wait while the server does no work.
      - C(stall_timeout) (600) is how long a start may neither log, compute nor read.
      - C(phase_timeout) (7200) is how long a busy start may stay in one phase, without reading from disk or compiling a
        further file.
      - C(drain_timeout) (60) is how long a change waits for an answer that makes no progress. It waits 60 times that
        for one that does. C(0) stops the server at once.
      - C(freeze_timeout) (120) is how long the server's counters may stand still before the watchdog tests it. C(0)
        switches the watchdog off.
      - C(memory_guard) kills the server before the host runs out of memory. It is on by default on a DGX Spark. A size
        such as C(1G) also sets how much must stay free, by default C(512M).
    type: dict
  speed:
    description:
      - What is measured after a change.
      - C(baseline), true by default, measures the speed and warns if it has dropped.
      - C(floor) and C(prefill_floor) are tokens a second. A change that leaves the service slower is undone. A restart
        or a rollback is not held to them.
    type: dict
  check:
    description: C(refuse) by default. C(warn) starts the service although a check predicts that it will fail, as for a
      fork of vLLM that has more flags.
    type: str
    choices: [refuse, warn]
  engine_ports_open_to:
    description: Addresses and subnets that may reach the internal ports of vLLM's engine, as KV transfer or Ray needs.
    type: raw
  planned:
    description:
      - Private. With it, the role C(gpufleet.vllm.serve) renders all of C(vllm_services) and starts nothing, so that
        it can decide in which order the hosts switch. It goes with no other option.
    type: bool
"""

EXAMPLES = r"""
- name: Serve a model on 127.0.0.1:8000
  gpufleet.vllm.serve_unit:
    name: chat
    runtime: {image: "vllm/vllm-openai:v0.34.0"}
    model: Qwen/Qwen3-8B
    args:
      max-model-len: 32768
      reasoning-parser: qwen3
  register: chat

- name: Remove it
  gpufleet.vllm.serve_unit:
    name: chat
    state: absent
"""

RETURN = r"""
url:
  description: The base URL for an OpenAI client.
  type: str
  returned: if the service is started
  sample: http://127.0.0.1:8000/v1
pins:
  description: The exact C(runtime) and C(model) that it runs.
  type: dict
  returned: if the service is started
unit:
  description: The text of its unit.
  type: str
  returned: if the service is started
reports:
  description: As from M(gpufleet.vllm.health), for this service.
  type: dict
  returned: with O(name)
needs_switch:
  description: Whether the node may have to stop or start anything.
  type: bool
  returned: with O(planned)
"""
