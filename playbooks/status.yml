---
- name: Show what is serving
  hosts: all
  gather_facts: false
  become: true
  roles:
    - gpufleet.vllm.status

- name: Summary
  hosts: all
  gather_facts: false
  roles:
    - gpufleet.vllm.summary
