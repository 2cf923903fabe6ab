---
- name: Find the nodes
  ansible.builtin.import_role:
    name: gpufleet.vllm.inspect
    tasks_from: select

- name: Find what is unused
  gpufleet.vllm.prune:
    delete: "{{ vllm_allow_delete }}"
