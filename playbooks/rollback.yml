---
- name: Go back to the previous state
  hosts: all
  gather_facts: false
  become: true
  serial: 1  # replicas go on serving, and the first failure ends it
  roles:
    - gpufleet.vllm.rollback

- name: Summary
  hosts: all
  gather_facts: false
  roles:
    - gpufleet.vllm.summary
