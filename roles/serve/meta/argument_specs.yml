---
# Raw options are judged by the collection's own reader, which names the key and the way out.
argument_specs:
  main:
    short_description: Render the units and switch to them
    description: Only site.yml holds replicas back. In a play of your own, set serial to 1 for that.
    options:
      vllm_restart:
        description: The services to restart although nothing has changed, or `all`.
        type: raw
      vllm_new_key:
        description: The services whose automatic key is replaced by a new one, or `all`. Their clients need the new key.
        type: raw
      vllm_replace:
        description: >-
          `true` stops someone else's vLLM server that holds the port or the GPU. Names of units, containers or
          processes allow those to be stopped too.
        type: raw
      vllm_allow_no_way_back:
        description: Replace a running server that could not be started again, because its files are gone or changed.
        type: raw
      vllm_keep_failed:
        description: Leave a server that fails its checks running, for inspection, and restore nothing.
        type: raw
