---
argument_specs:
  main:
    short_description: Install and pin NVIDIA's container toolkit, and tell Docker of it
    description:
      - It installs the distribution's Docker if there is none, and adds `runtimes.nvidia` to `/etc/docker/daemon.json`,
        keeping the old file as `daemon.json.TIME.bak`.
      - Docker is reloaded and never restarted, so your containers keep running. Until its next start, containers of
        your own need `--runtime=nvidia -e NVIDIA_VISIBLE_DEVICES=all` in place of `--gpus`.
      - >-
        `systemctl daemon-reload` takes away GPUs that a container has only through `--gpus`. Services therefore also
        get their device files by name, which `gpufleet-nvidia-devices.service` makes before Docker starts. Before a
        reload of its own, a run adds the GPUs of other running containers to their `DeviceAllow`.
      - It does not start a Docker that is disabled, or beside a bridge with guests, which Docker's firewall rules would
        cut off. For a bridge, start Docker yourself and run `iptables -I DOCKER-USER -i BRIDGE -j ACCEPT`, and the same
        with `-o`, at each boot.
      - >-
        A mirror in `nvidia_container_toolkit_repository` holds `stable/deb/amd64/` and `gpgkey`.
    options:
      nvidia_container_toolkit_manage:
        description: False leaves the toolkit and Docker's configuration to you.
        type: bool
      nvidia_container_toolkit_version:
        description: An exact version. Without it an installed toolkit stays, and a bare machine gets the newest.
        type: str
      nvidia_container_toolkit_repository:
        description: A mirror of NVIDIA's libnvidia-container site. The URL may hold a login.
        type: str
      nvidia_container_toolkit_repository_key:
        description: The mirror's public key, as a URL or as ASCII-armoured text, if it signs with one of its own or is on
          plain http.
        type: str
      vllm_environment:
        description: Variables for downloads and builds, such as proxies, mirrors and credentials.
        type: dict
