---
- name: Destroy the scenario's hosts
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Run the rig
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, tests.rig, destroy, "{{ lookup('env', 'MOLECULE_SCENARIO_NAME') }}"]
        chdir: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
      changed_when: true
