---
- name: Look at the modules
  gpufleet.vllm.nvidia_p2p:
    in_turn: false
  register: __vllm_p2p

- name: Change the modules of one replica at a time
  ansible.builtin.include_role:
    name: gpufleet.vllm.take_turns
    rolespec_validate: false
  vars:
    __vllm_step:
      what: change of P2P modules
      role: nvidia_p2p
      tasks: change
      machine: "{{ inventory_hostname }}"
  when: __vllm_p2p.needs_turn
