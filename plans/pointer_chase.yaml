# The latency of one load, from each GPU to each memory of its node.
name: pointer_chase
tests:
  - pattern: pointer_chase
