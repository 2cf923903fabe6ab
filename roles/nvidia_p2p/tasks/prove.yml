---
- name: Prove P2P
  gpufleet.vllm.p2p_proof:
    plan: "{{ __vllm_planned.plan }}"
    resolved: "{{ __vllm_resolved.pins | default({}) }}"
    staged: "{{ __vllm_staged.done | default({}) }}"
    in_turn: false
  register: __vllm_proved

# Unlike a skipped task this costs no process.
- name: Leave a node that stops nothing for it
  ansible.builtin.meta: end_role
  when: not __vllm_proved.needs_turn | default(false)

- name: Stop one replica at a time for the proof
  ansible.builtin.include_role:
    name: gpufleet.vllm.take_turns
    rolespec_validate: false
  vars:
    __vllm_step:
      what: P2P proof
      role: nvidia_p2p
      tasks: prove_now
