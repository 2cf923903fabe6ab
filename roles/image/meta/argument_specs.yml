---
# Raw options are judged by the collection's own reader, which names the key and the fix.
argument_specs:
  main:
    short_description: Pull images by digest, and build images
    description:
      - >-
        It pulls or builds what `vllm_images` lists, which site.yml does not read. No lock pins them, so a moved tag is
        pulled again. `prune` keeps the newest of each, if the list is in the inventory.
      - >-
        The result is `vllm_images_staged.done`, with each image's `location` and `pin`.
    options:
      vllm_images:
        description: >-
          Images to pull or build without a service: an image's name, a name from `vllm_runtimes`, or a mapping with
          `name` or `build`. They are not locked. `vllm_images_staged` then tells what each is called on the node.
        type: list
        elements: raw
        required: true
      vllm_allow_downtime:
        description: Let a build stop the servers when there is too little memory beside them.
        type: raw
      vllm_environment:
        description: Variables for downloads and builds, such as proxies, mirrors and credentials.
        type: raw
      vllm_registries:
        description: A mapping from each private registry's host to its `username` and `password`.
        type: raw
