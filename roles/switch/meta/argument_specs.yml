---
argument_specs:
  main:
    short_description: Carry out the switch that serve or rollback has prepared, and write the lock
    options: {}
