---
argument_specs:
  main:
    short_description: Check on real hardware what the collection's own tests cannot
    description:
      - After site.yml, it runs the doctor and then these checks. It stops no server, and fails if a check does.
      - >-
        `facts`: nvidia-smi and the PCI bus agree on the GPUs.
      - >-
        `driver`: it works, the next boot loads the same version, and unattended upgrades leave it alone.
      - >-
        `p2p`: a proof has passed on the present modules and kernel.
      - >-
        `answer`: the service completes a request.
      - >-
        `memory`: nvidia-smi shows the service's processes, by which a switch sees a GPU become free.
      - >-
        `kernel`: a kernel compiled with the service's toolkit and architecture list computes correctly on each GPU.
      - >-
        `container`: the container sees its GPUs, and will keep them through a `daemon-reload`.
      - >-
        `page cache`: a Spark's server logged the drop before its start.
    options: {}
