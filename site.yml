---
- name: Serve what the inventory describes
  ansible.builtin.import_playbook: playbooks/site.yml
