---
- name: Create or adjust the VM
  gpufleet.vllm.proxmox_vm:
    in_turn: false
  delegate_to: "{{ proxmox_vm_host }}"
  register: __vllm_vm

- name: Leave a VM that only a real run would start
  ansible.builtin.meta: end_host
  when: __vllm_vm.is_down

- name: Wait for SSH and cloud-init
  gpufleet.vllm.proxmox_guest:
    accept_new_key: "{{ __vllm_vm.is_ours and not ansible_check_mode }}"
    timeout: "{{ 600 if __vllm_vm.is_checked else 0 }}"
  when: __vllm_vm.boots or not __vllm_vm.is_checked

# Unlike a skipped task this costs no process.
- name: Leave a VM that needs no restart
  ansible.builtin.meta: end_role
  when: not __vllm_vm.needs_turn | default(false)

- name: Restart the VM of one replica at a time
  ansible.builtin.include_role:
    name: gpufleet.vllm.take_turns
    rolespec_validate: false
  vars:
    __vllm_step:
      what: VM restart
      role: proxmox_vm
      tasks: restart
