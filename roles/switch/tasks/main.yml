---
- name: Give each gateway the coming routes, also one outside the run
  gpufleet.vllm.gateway_routes:
    step: add
    state: "{{ __vllm_node.inspection.current }}"
    next: "{{ __vllm_next }}"
  delegate_to: "{{ __vllm_gateway }}"
  loop: "{{ query('gpufleet.vllm.gateways', 'all') }}"
  loop_control:
    loop_var: __vllm_gateway
  when: __vllm_next.order is defined

- name: Launch the switch
  gpufleet.vllm.switch:
    order: "{{ __vllm_turn.order | default(__vllm_next.order) }}"
  when: __vllm_next.order is defined
  register: __vllm_switch

- name: Wait for the servers
  gpufleet.vllm.wait:
    tasks: ["{{ __vllm_switch }}"]
  when: __vllm_next.order is defined
  register: __vllm_switched

- name: Take the earlier routes from each gateway
  gpufleet.vllm.gateway_routes:
    step: confirm
    state: "{{ __vllm_node.inspection.current }}"
    next: "{{ __vllm_next }}"
  delegate_to: "{{ __vllm_gateway }}"
  loop: "{{ query('gpufleet.vllm.gateways', 'all') }}"
  loop_control:
    loop_var: __vllm_gateway
  when: __vllm_next.order is defined

- name: Verify and record
  block:
    - name: Ask the undisturbed servers for a completion
      gpufleet.vllm.health:
        services: "{{ __vllm_switch.undisturbed | default(omit) }}"
        quick: true
      when: __vllm_switch.undisturbed | default(none) != []
      register: __vllm_health
  always:
    - name: Write the lock
      gpufleet.vllm.lock:
        state: "{{ __vllm_outcome.state | default(__vllm_node.inspection.current) }}"
        observed: >-
          {{ __vllm_outcome.observed | default(__vllm_next.observed) | default(__vllm_node.inspection.observed) }}
        kept: "{{ __vllm_next.kept }}"
        absent: "{{ __vllm_next.absent }}"
        reports: "{{ __vllm_health.reports | default({}) | combine(__vllm_outcome.reports | default({})) }}"
        baselines: >-
          {{ __vllm_outcome.baselines | default(__vllm_node.inspection.baselines) | default({}) }}
        failures: "{{ __vllm_outcome.failures | default([]) }}"
        notes: >-
          {{ __vllm_switch.steps | default([]) + __vllm_outcome.notes | default([]) + __vllm_next.notes }}
      vars:
        __vllm_outcome: "{{ __vllm_switched.done.switch | default({}) }}"
      # What a switch has verified is recorded, even if a server that it left alone does not answer.
      when: __vllm_health is succeeded or __vllm_switch is changed
