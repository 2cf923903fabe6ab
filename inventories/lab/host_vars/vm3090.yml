---
# A Debian VM under Proxmox with two RTX 3090 passed through.
# It runs the workstation's settings on a nightly vLLM, with thinking off.
vllm_like: dual3090

# Its owner did not publish these. To have the VM created, add proxmox_vm_image (docs/machines/proxmox.md).
proxmox_vm_host: pve
proxmox_vm_id: 120
proxmox_vm_gpus: ["0000:01:00", "0000:02:00"]
proxmox_vm_pinning: numa

vllm_services:
  qwen:
    runtime: nightly-wheel
    args:
      default-chat-template-kwargs: {enable_thinking: false}
