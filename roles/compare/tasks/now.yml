---
- name: Compare
  gpufleet.vllm.compare:
    plan: "{{ __vllm_planned.plan }}"
    resolved: "{{ __vllm_resolved.pins | default({}) }}"
    staged: "{{ __vllm_staged.done | default({}) }}"
