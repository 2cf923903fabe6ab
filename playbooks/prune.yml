---
- name: List or delete what is unused
  hosts: all
  gather_facts: false
  become: true
  roles:
    - gpufleet.vllm.prune

- name: Summary
  hosts: all
  gather_facts: false
  roles:
    - gpufleet.vllm.summary
