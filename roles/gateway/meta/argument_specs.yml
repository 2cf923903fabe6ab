---
argument_specs:
  main:
    short_description: One address in front of every service. site.yml starts it, and this role says how to use it.
    options:
      vllm_gateway:
        description: >-
          The gateway of this host, with `api_key`, and optionally `host`, `port`, `tls`, `exclude`, `runtime`,
          `state`, `user`, `env` and `secret_env`.
        type: raw
      vllm_address:
        description: >-
          How clients, the gateway and Prometheus reach the node. By default `ansible_host`, or else its name.
        type: raw
