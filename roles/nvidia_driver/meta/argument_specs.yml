---
argument_specs:
  main:
    short_description: Install and pin NVIDIA's driver, and set persistence and power limits
    description:
      - It installs the open kernel modules, which need a Turing GPU or newer, with the libraries for computing, the
        kernel's headers and the GCC that built the kernel. A desktop on the GPU also gets the graphics packages. Fabric
        Manager is not installed. It needs 4 GB of disk, and changes nothing on a Spark or in a container.
      - It repairs a driver that is not loaded, that nouveau blocks, or that has no module for the running kernel. A
        hanging nvidia-smi, or libraries that are newer than the module, take a reboot.
      - It refuses to replace a runfile's or the distribution's driver, patched P2P modules, or a driver that a serving
        runtime needs. It also refuses under Secure Boot without an enrolled key, and if apt would remove other
        packages.
      - The old packages wait in `/var/backups/vllm-fleet-driver` until the new driver has shown a GPU. The pins are
        `00-vllm-fleet-nvidia-driver` and `00-vllm-fleet-kernel` in `/etc/apt/preferences.d`.
        `gpufleet-nvidia-settings.service` sets power limits at each boot.
      - >-
        Between a change and its reboot, running servers go on but none can start. A mirror in
        `nvidia_driver_repository` holds `debian12/x86_64/` and its like. For a mirror on plain HTTP, give the key
        itself and not its URL.
    options:
      nvidia_driver_manage:
        description: False leaves the driver and its settings to you.
        type: bool
      nvidia_driver_version:
        description: A branch or an exact version, from 560 on. Without it a working driver stays, and a bare machine
          gets the one in its lock, or else the newest of branch 595, which runs CUDA 13.2.
        type: str
      nvidia_driver_update:
        description: >-
          For one run, with -e. Moves a pinned driver to the newest release of its branch, unless an exact version is
          named or P2P modules are installed. Also installs the newest kernel for which the driver compiles.
        type: bool
      nvidia_driver_repository:
        description: A mirror of NVIDIA's compute/cuda/repos folder. A login in the URL is stored only in
          /etc/apt/auth.conf.d.
        type: str
      nvidia_driver_repository_key:
        description: The mirror's public key, as a URL or as ASCII-armoured text, if it signs with one of its own or is on
          plain http.
        type: str
      nvidia_driver_persistence:
        description: Persistence mode. It is on by default for a driver that this role has pinned.
        type: bool
      nvidia_driver_power_limit:
        description: >-
          Watts for every GPU, or a mapping from all, an index or a UUID to watts. Without the variable, a limit that
          this role has set returns to the default.
        type: raw
      vllm_allow_driver_change:
        description: >-
          Let a run replace an installed driver or its kernel modules.
        type: bool
      vllm_allow_reboot:
        description: >-
          Let a run reboot a machine whose driver or kernel options have changed. For a hypervisor, it counts from -e or
          that host's variables, and not from a guest's.
        type: bool
      vllm_allow_vm_restart:
        description: Let that reboot stop the machine's running VMs and system containers, of Proxmox, libvirt, Incus or LXC.
        type: bool
      vllm_allow_downtime:
        description: Replace the driver under running servers, although the reboot is left to you.
        type: bool
      vllm_environment:
        description: Variables for downloads and builds, such as proxies, mirrors and credentials.
        type: dict
