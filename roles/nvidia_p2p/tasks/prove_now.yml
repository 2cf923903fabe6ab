---
- name: Drain
  ansible.builtin.import_role:
    name: gpufleet.vllm.take_turns
    tasks_from: drain
    rolespec_validate: false
  vars:
    __vllm_drain: {drains_itself: true}

- name: Prove P2P
  gpufleet.vllm.p2p_proof:
    plan: "{{ __vllm_planned.plan }}"
    resolved: "{{ __vllm_resolved.pins | default({}) }}"
    staged: "{{ __vllm_staged.done | default({}) }}"
  register: __vllm_proved
