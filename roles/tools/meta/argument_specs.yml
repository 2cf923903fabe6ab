---
# Raw options are judged by the collection's own reader, which names the key and the way out.
argument_specs:
  main:
    short_description: Install what the collection needs on a node
    options:
      vllm_home:
        description: Where the collection keeps its files on the node.
        type: raw
      vllm_user:
        description: The account that servers run as.
        type: raw
      vllm_supervisor:
        description: One of auto, systemd and supervisord.
        type: raw
      vllm_environment:
        description: Variables for downloads and builds, such as proxies and mirrors.
        type: raw
