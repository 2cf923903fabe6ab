---
argument_specs:
  main:
    short_description: Keep a DGX Spark's shared memory usable
    description: NVIDIA's driver, kernel and Docker are never touched. The page cache is dropped through
      `vllm-fleet.page-cache.socket`, which needs systemd and a `vllm_home` in root's own folders.
    options:
      spark_reserve_gib:
        description: >-
          The memory that all services' shares together must leave for the host. By default 16, or 11 on a
          Spark with 64 GB. A service without gpu-memory-utilization gets a share within it.
        type: int
      spark_drop_page_cache:
        description: Drop the page cache before each server starts. By default true.
        type: bool
