---
argument_specs:
  main:
    short_description: List or delete what a node no longer needs
    description:
      - Unused is what the collection made, and what neither the current state, the previous state, the lock, a
        service's entry, `vllm_models`, `vllm_images` nor `vllm_source_builds` names.
      - It never touches your own images, model folders, Hugging Face cache or editable checkouts. It keeps what another
        container, process or installation uses, what is behind a link or a mount, a model's folder that someone has
        edited, and weights on a shared folder. Docker's build cache is left to `docker builder prune`.
    options:
      vllm_allow_delete:
        description: Delete what is listed.
        type: bool
        default: false
