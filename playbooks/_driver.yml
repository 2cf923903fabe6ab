---
- name: Get the GPUs working, so that vllm-fleet serve can choose settings for them
  hosts: all
  gather_facts: false
  become: true
  roles:
    - gpufleet.vllm.nvidia_driver
