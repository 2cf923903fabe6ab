---
- name: Drain
  ansible.builtin.import_role:
    name: gpufleet.vllm.take_turns
    tasks_from: drain
    rolespec_validate: false

- name: Adjust and restart the VM
  gpufleet.vllm.proxmox_vm:
  delegate_to: "{{ proxmox_vm_host }}"

- name: Wait for SSH and cloud-init
  gpufleet.vllm.proxmox_guest:
    accept_new_key: "{{ __vllm_vm.is_ours }}"
