---
- name: Launch the switch
  gpufleet.vllm.switch:
    order: "{{ __vllm_next.order }}"
  register: __vllm_switch

- name: Wait for the servers
  gpufleet.vllm.wait:
    tasks: ["{{ __vllm_switch }}"]
  register: __vllm_switched

- name: Ask the undisturbed servers for a completion
  gpufleet.vllm.health:
    services: "{{ __vllm_switch.undisturbed }}"
    quick: true
  when: __vllm_switch.undisturbed | length > 0
  register: __vllm_health

- name: Write the lock
  gpufleet.vllm.lock:
    state: "{{ __vllm_switched.done.switch.state }}"
    observed: "{{ __vllm_node.inspection.observed }}"
    kept: "{{ __vllm_next.kept }}"
    absent: "{{ __vllm_next.absent }}"
    reports: "{{ __vllm_health.reports | default({}) | combine(__vllm_switched.done.switch.reports | default({})) }}"
    notes: "{{ __vllm_switch.steps + __vllm_switched.done.switch.notes | default([]) + __vllm_next.notes }}"
