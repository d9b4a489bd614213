# Every pair of a node's GPUs and NUMA nodes, one pair at a time.
name: p2p
defaults: {size: 256MiB, threads: 4}
tests:
  - pattern: p2p
    direction: [one_way, both_ways]
