---
- name: Provide the driver
  gpufleet.vllm.nvidia_driver:
    in_turn: false
  register: __nvidia_driver

- name: Change the driver of one replica at a time
  ansible.builtin.include_role:
    name: gpufleet.vllm.take_turns
    rolespec_validate: false
  vars:
    __vllm_step:
      what: driver change
      role: nvidia_driver
      tasks: change
      machine: "{{ inventory_hostname }}"
  when: __nvidia_driver.needs_turn
