---
# For a step that has its turn already.
- name: Ask for consent
  ansible.builtin.import_tasks: consent.yml

- name: Drain and reboot
  ansible.builtin.import_tasks: now.yml
