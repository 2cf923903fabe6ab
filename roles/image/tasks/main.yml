---
- name: Pull images
  gpufleet.vllm.image:
    pins: "{{ __vllm_resolved.pins.image }}"
  when: __vllm_resolved.pins.image | length > 0
  register: __vllm_image
