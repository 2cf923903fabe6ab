---
argument_specs:
  main:
    short_description: Install or remove NVIDIA's open kernel modules with a P2P patch, through DKMS
    description:
      - The proof needs a service's runtime, so it runs only as part of a deployment.
      - The patched modules are the DKMS package `nvidia-p2p`, which `/etc/depmod.d/vllm-fleet-p2p.conf` prefers. The
        stock ones are never moved. Both carry the same version, so `modinfo -n nvidia` shows which the next boot takes.
      - If you force another driver past the pin, an apt hook removes the patched modules, so that the GPUs work after a
        reboot. A kernel for which the fork does not compile gets the stock modules, and once it runs, site.yml fails
        until you name a commit that fits.
      - A proof holds until the module, its options, the kernel, the GPUs or the IOMMU settings change. A server that
        starts after that runs without P2P until the proof is repeated. The lock has the results under `observed.p2p`.
      - To remove it by hand, run `dkms remove nvidia-p2p/VERSION --all`, delete `vllm-fleet-p2p.conf` in
        `/etc/depmod.d` and `/etc/modprobe.d`, `/etc/kernel/*/dkms-vllm-fleet-p2p` and `/etc/apt/*/*vllm-fleet*-p2p`,
        then run `update-initramfs -u -k all` and reboot.
    options:
      nvidia_p2p_repo:
        description: The git repository of the patched modules, as a URL or a path on the node.
        type: str
      nvidia_p2p_commit:
        description: All 40 digits of the commit. Its version.mk must name the release of the installed driver.
        type: str
      nvidia_p2p_patches:
        description: Patches on the controller, applied in order.
        type: list
        elements: str
      nvidia_p2p_options:
        description: Options of the nvidia module, by name. `NVreg_RegistryDwords` set to
          `RMForceStaticBar1=1;PeerMappingOverride=1` is reported to cure hangs on an RTX 5090.
        type: dict
      nvidia_p2p_state:
        description: >-
          Either present, which naming a source implies, or absent. Deleting the variables leaves the modules in place.
        type: str
      nvidia_p2p_prove:
        description: One of true, which patched modules imply, false and again.
        type: raw
      nvidia_p2p_timeout:
        description: The seconds after which a step of the proof has hung. Without it, 120.
        type: int
      vllm_allow_driver_change:
        description: >-
          Let a run replace an installed driver or its kernel modules.
        type: bool
      vllm_allow_reboot:
        description: Let a run reboot into the changed modules.
        type: bool
      vllm_allow_vm_restart:
        description: Let that reboot stop running guests.
        type: bool
      vllm_allow_downtime:
        description: Let the proof, or a build without memory, stop the node's servers.
        type: bool
