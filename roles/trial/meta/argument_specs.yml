---
argument_specs:
  main:
    short_description: Serve one further service for a while, then put all back
    description:
      - >-
        The playbook `try` runs it. It writes no lock and no history. It stops other services only if it needs their
        memory, and only with `vllm_allow_downtime`.
    options:
      vllm_try_service:
        description: The service, as in vllm_services.
        type: dict
      vllm_try_name:
        description: Its name, which no service of the host may have. Without one it is called trial.
        type: str
      vllm_try_seconds:
        description: How long it serves once it is verified. Without this, for an hour.
        type: int
      vllm_allow_downtime:
        description: Consent to stop the services whose memory it needs, for the length of the trial.
        type: bool
      vllm_try_stop:
        description: End the trial that is under way, put all back, and start none.
        type: bool
