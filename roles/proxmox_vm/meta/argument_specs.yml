---
argument_specs:
  main:
    short_description: Create or adjust the Proxmox VM that this host is, and wait for it
    description:
      - It uses `qm` and `pvesh` over SSH, on Proxmox VE 8 or 9. A new VM has q35, OVMF without Secure Boot keys, the
        host's CPU, no ballooning, a 64-bit PCI window of twice its GPUs' BARs, a serial console and the tag
        `vllm-fleet`, and starts with the hypervisor.
      - An existing VM gets the host's CPU and no ballooning too, and is started if it is off. It keeps its SSH host
        keys, and other settings that you do not name. A larger disk grows at once. A smaller disk, SeaBIOS, i440fx and
        Secure Boot keys are left, with a warning. Other changes need a restart, which is a shutdown of up to five
        minutes. If the VM does not start afterwards, it gets its old settings back.
      - A disk must leave the storage 8 GiB, with the disks of all VMs tagged `vllm-fleet` counted as full. The memory
        must leave the hypervisor 2 GiB beside the guests that run or start at boot.
      - It refuses an id that has another name or is on another node, a template, a locked VM, a GPU that another
        running VM has, a new VM at an address where SSH answers, and a restart under HA.
      - On first contact with a VM that it created, SSH accepts the unknown host key. To rule that out, put `-o
        StrictHostKeyChecking=yes` in `ansible_ssh_common_args`.
      - >-
        Change `ansible_host` together with `proxmox_vm_address`. Another image or storage changes nothing in an
        existing VM. Images are kept in `cloud-images` under the hypervisor's `vllm_home`.
    options:
      proxmox_vm_host:
        description: The hypervisor, as the inventory names it.
        type: str
      proxmox_vm_id:
        description: The VM's id in Proxmox.
        type: int
      proxmox_vm_name:
        description: Its name in Proxmox, by default this host's.
        type: str
      proxmox_vm_gpus:
        description: >-
          PCI addresses of its GPUs on the hypervisor, 16 at most. Other NVIDIA GPUs are taken from the VM.
        type: list
        elements: str
      proxmox_vm_image:
        description: The qcow2 or raw cloud image for a new VM, as `url` (or a path on the hypervisor) and `checksum`
          (SHA-256 or SHA-512).
        type: dict
      proxmox_vm_cores:
        description: Its virtual CPUs. A new VM gets 8.
        type: int
      proxmox_vm_memory:
        description: Its memory, such as 64G, or a number of MiB. A new VM gets 32G.
        type: str
      proxmox_vm_disk:
        description: The size of its system disk, or a number of GiB. A new VM gets 200G, or what the storage has room
          for.
        type: str
      proxmox_vm_storage:
        description: Where a new VM's disks go, by default local-lvm.
        type: str
      proxmox_vm_bridge:
        description: The bridge of its first network device. A new VM gets vmbr0.
        type: str
      proxmox_vm_vlan:
        description: That device's VLAN tag.
        type: int
      proxmox_vm_address:
        description: An IPv4 address with its prefix, or dhcp. A new VM gets ansible_host.
        type: str
      proxmox_vm_gateway:
        description: Its gateway. A new VM in the hypervisor's subnet gets the hypervisor's.
        type: str
      proxmox_vm_nameservers:
        description: Its DNS servers, by default the hypervisor's.
        type: list
        elements: str
      proxmox_vm_user:
        description: The account that cloud-init makes. A new VM gets ansible_user.
        type: str
      proxmox_vm_ssh_keys:
        description: That account's public keys. A new VM gets the one that Ansible logs in with.
        type: list
        elements: str
      proxmox_vm_pinning:
        description: Host CPUs such as 0-15, numa for the CPUs and memory next to its GPUs, or none.
        type: raw
      proxmox_vm_clique:
        description: Tell the guest's driver that its GPUs can reach each other directly.
        type: bool
      vllm_allow_vm_restart:
        description: Let a run restart the VM for changes that need it.
        type: bool
