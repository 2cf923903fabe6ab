---
- name: Find the nodes
  ansible.builtin.import_role:
    name: gpufleet.vllm.inspect
    tasks_from: select

- name: Ask for the status
  gpufleet.vllm.status_info:
  register: vllm_status
