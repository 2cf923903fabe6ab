---
- name: Install wheel runtimes
  gpufleet.vllm.python_environment:
    pins: "{{ __vllm_resolved.pins.environment }}"
    rehash: "{{ vllm_rehash | default(false) }}"
  when: __vllm_resolved.pins.environment | length > 0
  register: __vllm_python_environment
