---
# Raw options are judged by the collection's own reader, which names the key and the fix.
argument_specs:
  main:
    short_description: Download and verify models
    description:
      - >-
        It fetches what `vllm_models` lists, as site.yml also does. No lock pins them, so a branch that has moved is
        fetched again beside the old files. Give a commit as `revision` to stay on it.
      - >-
        The result is `vllm_models_staged.done`, with a `location` and a `pin` under each `NAME` or `NAME@REVISION`.
    options:
      vllm_models:
        description: >-
          Models to fetch whether or not a service uses them, as names or as mappings with `name`, `revision` and
          `include`. They are not locked. `vllm_models_staged` then tells where each is.
        type: raw
        required: true
      vllm_model_dir:
        description: Where weights are kept. By default `models` in `vllm_home`.
        type: raw
      vllm_hf_token:
        description: The token for gated and private models. By default the first service's `HF_TOKEN`.
        type: raw
      vllm_hf_caches:
        description: Further Hugging Face caches on the node to adopt weights from.
        type: raw
      vllm_rehash:
        description: Read all weights again, and look for edited files in environments. site.yml repairs both.
        type: raw
