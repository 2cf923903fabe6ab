---
- name: Fetch the services' models
  gpufleet.vllm.model:
    pins: "{{ __vllm_resolved.pins.model }}"
    rehash: "{{ vllm_rehash | default(false) }}"
  when: __vllm_resolved.pins.model | length > 0
  register: __vllm_model
