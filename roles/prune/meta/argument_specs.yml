---
argument_specs:
  main:
    short_description: List or delete what a node no longer needs
    options:
      vllm_allow_delete:
        description: Delete what is listed.
        type: bool
        default: false
