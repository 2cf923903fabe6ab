---
# Raw options are judged by the collection's own reader, which names the key and the way out.
argument_specs:
  main:
    short_description: Pull images by digest
    options:
      vllm_registries:
        description: A username and a password for each private registry.
        type: raw
