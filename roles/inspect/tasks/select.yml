---
# For playbooks that must also work while the description has mistakes.
- name: Find the nodes
  gpufleet.vllm.description:
    validate: false
  register: __vllm_described

- name: Leave a host that is no vLLM node alone
  ansible.builtin.meta: end_host
  when: not __vllm_described.is_node
