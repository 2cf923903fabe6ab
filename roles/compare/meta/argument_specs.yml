---
argument_specs:
  main:
    short_description: Run a service under several settings, rank them, and restore it
    description:
      - A candidate must pass each check that the service passes, and answer no worse. It listens on loopback, on port
        20000 plus the last three digits of the service's, and never starts at boot.
      - The comparison is a job on the node, which site.yml waits for. It goes on after Ctrl-C, and restores the service
        at its end or if it is killed. A new run within three days measures only the candidates that are left.
      - >-
        A service's own keys override those of a profile that is compared. A candidate may hold no secret, since it is
        printed and saved. The inventory and the lock stay as they are.
    options:
      vllm_comparisons:
        description:
          - The comparisons of this host, by name. Each crosses its `profiles`, `candidates` and `grid`, and the service
            as it stands always takes part.
          - >-
            `service` is by default the host's only one.
          - >-
            `profiles` are names from `vllm_profiles`, or `none`. Each takes the place of those of them that the service
            has.
          - >-
            `candidates` maps names to what is merged onto the service: `runtime`, `model`, `revision`, `model_files`,
            `profiles`, `args`, `env`, `gpus` or `container`.
          - >-
            `grid` has values for each flag, or for `env.NAME`. `null` leaves it out.
          - >-
            `rank_by` is `decode` (the default), `prefill`, `ttft`, `throughput`, or `start` for weight loaders.
          - >-
            `depths` (512), `concurrency` (1), `rounds` (5) and `output_tokens` (128) are as for `vllm-fleet bench`.
        type: dict
      vllm_compare:
        description: The comparisons to run, in place of all.
        type: list
        elements: str
      vllm_allow_downtime:
        description: Consent to stop the service for the length of the comparison.
        type: bool
      vllm_compare_stop:
        description: End the comparison that is under way, restore the service, and start none.
        type: bool
        default: false
