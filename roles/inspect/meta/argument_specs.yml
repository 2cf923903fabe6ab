---
# Raw options are judged by the collection's own reader, which names the key and the way out.
argument_specs:
  main:
    short_description: Validate a host's description, inspect its node and choose the pins
    options:
      vllm_runtimes:
        description: Runtimes by name, each with one of `image`, `wheel`, `source` and `build`.
        type: raw
      vllm_profiles:
        description: Reusable pieces of a service, by name.
        type: raw
      vllm_services:
        description: The services of this host, by name. `{}` stops them all.
        type: raw
      vllm_like:
        description: A host whose services and locked pins this one takes.
        type: raw
      vllm_hardware:
        description: The host's GPUs, as in "2x RTX 3090". Only `vllm-fleet check` reads it; a run sees the real ones.
        type: raw
      vllm_update:
        description: The pins to move forward, as `NAME`, `NAME.runtime`, `NAME.model` or `all`.
        type: raw
      vllm_locked:
        description: Refuse whatever the lock does not pin.
        type: raw
      vllm_prefer:
        description: Which side wins when the node is ahead of its lock or both have changed, `lock` or `node`.
        type: raw
