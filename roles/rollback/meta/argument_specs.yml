---
argument_specs:
  main:
    short_description: Go back to the previous verified state
    options: {}
