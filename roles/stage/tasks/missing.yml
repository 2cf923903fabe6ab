---
- name: Install the tools
  ansible.builtin.import_role:
    name: gpufleet.vllm.tools

- name: Resolve
  ansible.builtin.import_role:
    name: gpufleet.vllm.resolve

- name: Fetch and build beside the servers
  ansible.builtin.import_tasks: fetch.yml
  when: not vllm_allow_downtime | default(false) | bool

- name: Build on one replica at a time
  ansible.builtin.include_role:
    name: gpufleet.vllm.take_turns
    rolespec_validate: false
  vars:
    __vllm_step:
      what: build
      role: stage
      tasks: build
      builds: "{{ __vllm_resolved.pins }}"
  when: vllm_allow_downtime | default(false) | bool
