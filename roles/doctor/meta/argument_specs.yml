---
argument_specs:
  main:
    short_description: Say why a node is slow or fragile
    description: It changes nothing. Links and clocks drop at rest, so it keeps each server busy for a few seconds. The
      result is registered as `vllm_doctor`, with each finding's `cause`. Inside a VM it cannot see the hypervisor's
      NUMA layout.
    options:
      doctor_load_seconds:
        description: For how long each server is kept busy with one request at a time, from 0 to 60.
        type: int
        default: 6
