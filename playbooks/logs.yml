---
- name: Show the logs
  hosts: all
  gather_facts: false
  become: true
  roles:
    - gpufleet.vllm.logs
