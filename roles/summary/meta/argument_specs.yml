---
argument_specs:
  main:
    short_description: Print the table that ends a run
    options: {}
