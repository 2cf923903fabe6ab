---
- name: Install the driver
  gpufleet.vllm.nvidia_driver:
  register: __nvidia_driver

- name: Boot into the driver
  when: __nvidia_driver.reboot | length > 0
  block:
    - name: Reboot for the driver
      ansible.builtin.include_role:
        name: gpufleet.vllm.reboot
        tasks_from: in_turn
      vars:
        reboot_reason: "{{ __nvidia_driver.reboot }}"

    - name: See that the driver works
      gpufleet.vllm.nvidia_driver:
        rebooted: true
      when: not ansible_check_mode
