---
- name: Ask for consent
  ansible.builtin.import_tasks: consent.yml

- name: Reboot one replica at a time
  ansible.builtin.include_role:
    name: gpufleet.vllm.take_turns
    rolespec_validate: false
  vars:
    __vllm_step:
      what: reboot
      role: reboot
      tasks: now
      machine: "{{ reboot_host }}"
