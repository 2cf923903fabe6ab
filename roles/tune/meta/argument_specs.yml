---
argument_specs:
  main:
    short_description: Find faster settings for a service that answer no worse, and restore it
    description:
      - >-
        The playbook needs `vllm_allow_downtime`, and with `--check` lists what it would try. Every start runs under the
        memory guard, so a service that has switched that off is refused.
    options:
      vllm_allow_downtime:
        description: Consent to stop the service for the length of the budget.
        type: bool
      vllm_tune_service:
        description: The service, unless the host has only one.
        type: str
        default: ""
      vllm_tune_for:
        description: The work to make faster, or the start.
        type: str
        choices: [chat, agent, batch, start]
        default: chat
      vllm_tune_budget:
        description: The longest that the service is down, such as 90m, and at most 48h. It does not limit tuning for the start.
        type: str
        default: 4h
      vllm_tune_prompts:
        description: A file on the controller with prompts of your own, as JSON lines or text.
        type: str
        default: ""
