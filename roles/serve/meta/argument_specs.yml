---
# The collection's own reader judges what is inside these, and names the key and the fix.
argument_specs:
  main:
    short_description: Take a host from a bare OS to verified vLLM servers, and write its lock
    options:
      vllm_runtimes:
        description: Runtimes by name, each with one of `image`, `wheel`, `source` and `build`.
        type: dict
      vllm_profiles:
        description: Reusable pieces of a service, by name.
        type: dict
      vllm_services:
        description: The services of this host, by name. `{}` stops them all.
        type: dict
      vllm_like:
        description: A host whose services and locked pins this one takes.
        type: str
      vllm_hardware:
        description: The host's GPUs, as in "2x RTX 3090". Only `check` and `suggest` read it; a run sees the real ones.
        type: str
      vllm_update:
        description: The pins to move forward, as `NAME`, `NAME.runtime`, `NAME.model` or `all`.
        type: raw
      vllm_locked:
        description: Refuse whatever the lock does not pin.
        type: bool
      vllm_prefer:
        description: Which side wins when the node is ahead of its lock or both have changed, `lock` or `node`.
        type: str
      vllm_gateway:
        description:
          - One address in front of all services, on this host.
          - >-
            `api_key` is required, as one key or a list. A new one needs no restart.
          - >-
            `host` and `port` are 0.0.0.0 and 4000 by default.
          - >-
            `tls` has `certificate` and `key`, PEM files on the node. After a renewal, pass `-e vllm_restart=gateway`.
          - >-
            `exclude` lists hosts, or `HOST/SERVICE`, to leave out.
          - >-
            `runtime` is a wheel runtime for aiohttp. `state`, `user`, `env` and `secret_env` are as for a service.
        type: dict
      vllm_address:
        description: >-
          How clients, the gateway and Prometheus reach the node. By default `ansible_host`, or else its name.
        type: str
      vllm_home:
        description: >-
          A new or empty folder for environments, state and caches. By default `/var/lib/vllm-fleet`, and without root
          `~/.local/share/vllm-fleet`.
        type: str
      vllm_user:
        description: The account that runs servers. By default `vllm-fleet`, and without root the login user.
        type: str
      vllm_supervisor:
        description: >-
          `auto` (the default), `systemd` or `supervisord`.
        type: str
      vllm_environment:
        description: Variables for downloads and builds, such as proxies, mirrors and credentials.
        type: dict
      vllm_registries:
        description: A mapping from each private registry's host to its `username` and `password`.
        type: dict
      vllm_hf_token:
        description: The token for gated and private models. By default the first service's `HF_TOKEN`.
        type: raw
      vllm_peers:
        description: The hosts and groups that this node may exchange copies with. By default all; false for none.
        type: raw
      vllm_peer_ports:
        description: The TCP ports on which this node may offer copies, as in "7600-7619". By default any free one.
        type: raw
      vllm_offline:
        description: The node has no internet, so it takes everything from its peers without trying.
        type: bool
      vllm_rehash:
        description: Read all weights again, and look for edited files in environments. site.yml repairs both.
        type: bool
      vllm_restart:
        description: The services to restart although nothing has changed, or `all`.
        type: raw
      vllm_new_key:
        description: >-
          The services whose automatic key is replaced, or `all`. So is that of any service with the same key. Their
          clients need the new one.
        type: raw
      vllm_replace:
        description: >-
          `true` stops someone else's vLLM server that holds the port or the GPU. Names of units, containers or
          processes allow those to be stopped too.
        type: raw
      vllm_allow_no_way_back:
        description: Replace a running server that could not be started again, because its files are gone or changed.
        type: bool
      vllm_keep_failed:
        description: Leave a server that fails its checks running, for inspection, and restore nothing.
        type: bool
