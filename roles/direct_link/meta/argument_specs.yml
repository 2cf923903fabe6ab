---
argument_specs:
  main:
    short_description: Give the cable between two Sparks its addresses and MTU
    description:
      - It writes `/etc/netplan/60-vllm-fleet-direct-link.yaml`, and reconfigures only the interfaces that differ. It
        does not run `netplan apply`, which restarts NetworkManager and can take the GPUs from running containers. If an
        interface does not take its address in 30 seconds, the earlier settings are put back. It does not test that the
        other end answers.
      - It refuses an interface that carries the default route or the SSH connection, that is in a bond or a bridge, or
        that another netplan file configures, such as NVIDIA's `40-cx7.yaml`. It also refuses a subnet that overlaps
        another.
    options:
      direct_link_addresses:
        description: One IPv4 address with its prefix for each interface, each on a subnet of its own.
        type: list
        elements: str
      direct_link_interfaces:
        description: The interfaces, in the order of the addresses. By default, those with RDMA and a carrier.
        type: list
        elements: str
      direct_link_mtu:
        description: The same on both ends. By default 9000.
        type: int
      direct_link_state:
        description: >-
          Either present, which giving addresses implies, or absent, which also sets the MTU to 1500. Deleting the
          variables leaves the link as it is.
        type: str
      vllm_allow_downtime:
        description: Let a run change interfaces that have addresses while the node's servers run.
        type: bool
