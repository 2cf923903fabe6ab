---
- name: Install or remove the patched modules
  gpufleet.vllm.nvidia_p2p:
  register: __vllm_p2p

- name: Reboot into the modules
  ansible.builtin.include_role:
    name: gpufleet.vllm.reboot
    tasks_from: in_turn
  vars:
    reboot_reason: the NVIDIA modules that run are not those that nvidia_p2p has put in place
  when: __vllm_p2p.reboot_due
