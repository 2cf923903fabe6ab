---
- name: Install the tools
  gpufleet.vllm.node_tools:
  register: __vllm_model_tools

- name: Wait for the tools
  gpufleet.vllm.wait:
    tasks: ["{{ __vllm_model_tools }}"]

- name: Resolve the revisions
  gpufleet.vllm.pin_info:
    models: "{{ vllm_models }}"
  register: __vllm_model_resolved

- name: Download and verify
  gpufleet.vllm.model:
    pins: "{{ __vllm_model_resolved.pins.model }}"
    rehash: "{{ vllm_rehash | default(false) }}"
  register: __vllm_model_launched

- name: Wait for the downloads
  gpufleet.vllm.wait:
    tasks: ["{{ __vllm_model_launched }}"]
  register: vllm_models_staged
