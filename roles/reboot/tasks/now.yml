---
- name: Drain
  ansible.builtin.import_role:
    name: gpufleet.vllm.take_turns
    tasks_from: drain
    rolespec_validate: false
  vars:
    __vllm_drain: {drains_itself: true}

- name: Reboot
  gpufleet.vllm.outage:
    step: reboot
  delegate_to: "{{ reboot_host }}"
