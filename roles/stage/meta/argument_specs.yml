---
argument_specs:
  main:
    short_description: Bring images, environments and weights to a node, beside those that are serving
    options: {}
