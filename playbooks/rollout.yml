---
# The end of site.yml and rollback.yml. A batch is one host, or the nodes of one model, and a failed change ends it.
- name: Switch the queued hosts in turn
  hosts: "{{ query('gpufleet.vllm.queue', 'hosts') }}"
  serial: "{{ query('gpufleet.vllm.queue', 'serial') }}"
  gather_facts: false
  become: true
  roles:
    - gpufleet.vllm.rollout
    - role: gpufleet.vllm.gateway
      when: __vllm_next.starts_gateway | default(false)

- name: Tidy the gateways
  hosts: "{{ query('gpufleet.vllm.gateways', 'untidy') }}"
  gather_facts: false
  become: true
  tasks:
    - name: Remove the routes and keys that are no longer needed
      gpufleet.vllm.gateway_routes:
        step: tidy

- name: Summary
  hosts: all
  gather_facts: false
  tasks:
    - name: Sum up
      ansible.builtin.import_role:
        name: gpufleet.vllm.summary
        rolespec_validate: false

    - name: Leave the hosts that were not cut off in their turn
      ansible.builtin.meta: end_host
      when: __vllm_failed_turn is not defined

    - name: Fail the others
      ansible.builtin.fail:
        msg: "{{ inventory_hostname }} did not finish its turn. Run again once every node can be reached."
