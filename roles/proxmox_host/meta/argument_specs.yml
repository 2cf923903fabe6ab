---
argument_specs:
  main:
    short_description: Switch a hypervisor's IOMMU on, and bind its guests' GPUs to vfio
    description:
      - It binds the GPUs of all the inventory's VMs on this hypervisor, whatever the run is limited to. Cards are bound
        by address, so an identical card can stay with the host. One that leaves the inventory returns to the host at
        the next boot.
      - It refuses the console's GPU, a GPU that the host or a container uses, and one whose IOMMU group holds other
        devices.
      - It writes `/etc/default/grub.d/zz-vllm-fleet.cfg`, or appends to `/etc/kernel/cmdline` and keeps the original as
        `cmdline.before-vllm-fleet`. It also writes `/etc/modules-load.d/vllm-fleet-vfio.conf`, and `vllm-fleet-vfio` in
        `hooks`, `scripts/init-top` and `scripts/init-bottom` of `/etc/initramfs-tools`. To undo it, remove or restore
        those, then run `update-initramfs -u -k all`, and `update-grub` or `proxmox-boot-tool refresh`.
    options:
      proxmox_host_gpus:
        description: PCI addresses of GPUs to bind, besides those of the inventory's VMs on this hypervisor.
        type: list
        elements: str
      proxmox_host_kernel_options:
        description: Further options for the kernel command line.
        type: list
        elements: str
      proxmox_host_allow_console_gpu:
        description: Give away the GPU that the hypervisor's console uses. Its screen then goes dark during the boot.
        type: bool
      vllm_allow_reboot:
        description: >-
          Let a run reboot a machine whose driver or kernel options have changed. For a hypervisor, it counts from -e or
          that host's variables, and not from a guest's.
        type: bool
      vllm_allow_vm_restart:
        description: Let that reboot stop running guests.
        type: bool
