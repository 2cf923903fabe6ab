---
argument_specs:
  main:
    short_description: Show the services' logs
    options:
      vllm_logs_service:
        description: One service, in place of all.
        type: str
        default: ""
      vllm_logs_lines:
        description: How many of the last lines to show.
        type: int
        default: 100
