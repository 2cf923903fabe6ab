---
- name: Add the new routes to each gateway, also one outside the run
  gpufleet.vllm._deploy:
    step: add_routes
  delegate_to: "{{ __vllm_gateway }}"
  loop: "{{ __vllm_order.gateways | default([]) }}"
  loop_control:
    loop_var: __vllm_gateway

# Apart from the wait, so that all hosts switch at once even with one fork.
- name: Launch the switch
  gpufleet.vllm._deploy:
    step: start_switch

- name: Wait for the servers
  gpufleet.vllm._deploy:
    step: await_switch

- name: Remove the old routes from each gateway
  gpufleet.vllm._deploy:
    step: confirm_routes
  delegate_to: "{{ __vllm_gateway }}"
  loop: "{{ __vllm_order.gateways | default([]) }}"
  loop_control:
    loop_var: __vllm_gateway
