---
- name: Find the nodes
  ansible.builtin.import_role:
    name: gpufleet.vllm.inspect
    tasks_from: select

- name: Read the logs
  gpufleet.vllm.log_info:
    service: "{{ vllm_logs_service }}"
    lines: "{{ vllm_logs_lines }}"
