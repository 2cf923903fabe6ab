---
- name: Find the nodes
  ansible.builtin.import_role:
    name: gpufleet.vllm.inspect
    tasks_from: select

- name: Plan the soak, or take up an earlier one
  gpufleet.vllm.soak:
    in_turn: false
  register: __vllm_soak

- name: Soak one replica at a time
  ansible.builtin.include_role:
    name: gpufleet.vllm.take_turns
    rolespec_validate: false
  vars:
    __vllm_step:
      what: soak
      role: soak
      tasks: now
  when: __vllm_soak.needs_turn | default(false)
