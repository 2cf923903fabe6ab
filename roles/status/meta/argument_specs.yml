---
argument_specs:
  main:
    short_description: Say what the services are doing
    description:
      - >-
        It fails if a started service is failed, paused or down. It looks only at what was deployed, and works while the
        inventory's services have mistakes.
    options: {}
