---
argument_specs:
  main:
    short_description: Switch the one host of a serial batch, and end the run with its table if that fails
    options: {}
