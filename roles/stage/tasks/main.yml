---
# Included only when there is work, which keeps an unchanged run short.
- name: Stage what is missing
  ansible.builtin.include_tasks: missing.yml
  when: __vllm_planned.plan.needs is not none

- name: Fetch the models that no service uses
  ansible.builtin.include_role:
    name: gpufleet.vllm.model
  when: vllm_models | default([]) | length > 0
