---
argument_specs:
  main:
    short_description: Say what the services are doing
    options: {}
