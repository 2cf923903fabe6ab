---
# Raw options are judged by the collection's own reader, which names the key and the fix.
argument_specs:
  main:
    short_description: Build and install source runtimes
    description:
      - >-
        It builds what `vllm_source_builds` lists, which site.yml does not read. No lock pins them, so a moved branch is
        built again. An `archive` without `sha256` is read again only with `-e vllm_update=all`. `prune` keeps the
        newest of each, if the list is in the inventory.
      - >-
        The result is `vllm_source_builds_staged.done`, with each environment's `location` and `pin`.
    options:
      vllm_source_builds:
        description: >-
          Source runtimes to build without a service, as names from `vllm_runtimes` or as mappings with the same keys.
          They are not locked. `vllm_source_builds_staged` then tells where each is.
        type: list
        elements: raw
        required: true
      vllm_environment:
        description: Variables for downloads and builds, such as proxies, mirrors and credentials.
        type: raw
      vllm_rehash:
        description: Read all weights again, and look for edited files in environments. site.yml repairs both.
        type: raw
      vllm_allow_downtime:
        description: Let a build stop the servers when there is too little memory beside them.
        type: raw
