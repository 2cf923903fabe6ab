---
# Raw options are judged by the collection's own reader, which names the key and the way out.
argument_specs:
  main:
    short_description: Download and verify models
    options:
      vllm_models:
        description: Models to fetch whether or not a service uses them, as names or as mappings with name, revision
          and include. The variable vllm_models_staged then tells where each lies.
        type: raw
        required: true
      vllm_model_dir:
        description: Where weights are stored.
        type: raw
      vllm_hf_token:
        description: The token for gated and private models.
        type: raw
      vllm_hf_caches:
        description: Further Hugging Face caches to adopt weights from.
        type: raw
      vllm_rehash:
        description: Read all weights again, and look for edited files in environments.
        type: raw
