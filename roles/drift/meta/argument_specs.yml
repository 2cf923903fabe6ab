---
argument_specs:
  main:
    short_description: Fail if a node differs from its lock
    description:
      - It changes nothing. It finds an edited or disabled unit, a server that is down or runs with other arguments,
        packages changed by hand, and missing or altered images and weights. site.yml repairs those.
      - It also reports a drop-in for a unit, which site.yml leaves, and another kernel, driver, GPU or Docker, which
        site.yml records once the servers have answered.
    options:
      vllm_rehash:
        description: Read all weights again, and look for edited files in environments. site.yml repairs both.
        type: bool
      vllm_measure:
        description: Measure each service again, and fail if it is clearly slower than its baseline.
        type: bool
