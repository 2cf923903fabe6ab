---
- name: Say that a reboot is due
  ansible.builtin.fail:
    msg: >-
      {{ reboot_host }}: a reboot is due, because {{ reboot_reason }}. Reboot it and run again, or pass
      -e vllm_allow_reboot=true.
  when: not (vllm_allow_reboot | default(false) | bool or ansible_check_mode)

# Whoever reboots another host has asked about that one's guests.
- name: Spare the guests of a machine that is also a hypervisor
  when: reboot_host == inventory_hostname and not (vllm_allow_vm_restart | default(false) | bool or ansible_check_mode)
  block:
    - name: Look for running guests
      ansible.builtin.find:
        paths: /run
        patterns: '\d+\.pid'
        use_regex: true
        recurse: true
        depth: 2
      register: __vllm_pid_files

    - name: Say that the reboot would stop them
      ansible.builtin.fail:
        msg: >-
          {{ reboot_host }}: a reboot is due, because {{ reboot_reason }}, and it would stop running VMs. Pass
          -e vllm_allow_vm_restart=true too.
      when: "'/run/qemu-server' in __vllm_pid_files.files | map(attribute='path') | map('dirname')"
