---
- name: Soak
  gpufleet.vllm.soak:
    held: "{{ __vllm_outage.covered }}"
