---
- name: Launch the switch
  gpufleet.vllm.switch:
    order: "{{ __vllm_next.order }}"
  when: __vllm_next.order is defined
  register: __vllm_switch

- name: Wait for the servers
  gpufleet.vllm.wait:
    tasks: ["{{ __vllm_switch }}"]
  when: __vllm_next.order is defined
  register: __vllm_switched

- name: Ask the undisturbed servers for a completion
  gpufleet.vllm.health:
    services: "{{ __vllm_switch.undisturbed | default(omit) }}"
    quick: true
  when: __vllm_switch.undisturbed | default(none) != []
  register: __vllm_health

- name: Write the lock
  gpufleet.vllm.lock:
    state: "{{ __vllm_switched.done.switch.state | default(__vllm_node.inspection.current) }}"
    observed: "{{ __vllm_node.inspection.observed }}"
    kept: "{{ __vllm_next.kept }}"
    absent: "{{ __vllm_next.absent }}"
    reports: "{{ __vllm_health.reports | default({}) | combine(__vllm_switched.done.switch.reports | default({})) }}"
    notes: >-
      {{ __vllm_switch.steps | default([]) + __vllm_switched.done.switch.notes | default([]) + __vllm_next.notes }}
