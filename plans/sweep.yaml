# Every source, executor and destination of a node: each transfer alone, and then in random sets.
name: sweep
defaults: {size: 64MiB}
tests:
  - name: alone
    pattern: sweep
    max_transfers: 1
    max_steps: 20000
  - name: in-sets
    pattern: sweep
    order: random
    max_steps: 50
