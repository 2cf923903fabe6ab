---
argument_specs:
  main:
    short_description: Run a step that takes servers down, one replica at a time
    options: {}
