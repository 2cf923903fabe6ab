---
- name: Compare each node with its lock
  hosts: all
  gather_facts: false
  become: true
  roles:
    - gpufleet.vllm.drift
